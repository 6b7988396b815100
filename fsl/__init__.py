"""Few-shot image classification, trained on a Ray cluster or on one laptop."""

__version__ = "0.3.0"
