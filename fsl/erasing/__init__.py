"""Erased copies of base images: activation maps, masks, inpainters, and their shards."""
