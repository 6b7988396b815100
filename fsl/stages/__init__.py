"""Stages, their cache, and the function that runs a recipe's. Needs neither Ray nor MLflow."""
