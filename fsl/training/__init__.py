"""The one training loop, with its schedules, checkpoints and events."""
