"""From episodes to accuracies and their intervals."""
