"""Naming the classes of new images, from a few examples of each."""
