"""Recipes, their stages, and the reuse of finished stages."""
