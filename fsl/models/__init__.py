"""Backbones, methods, and the folder that a model is saved in."""
