"""From image files to shards, and from shards to episodes."""
