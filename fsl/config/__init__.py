"""The typed recipe: its files, its overrides, and its fit to the data and the workers."""
