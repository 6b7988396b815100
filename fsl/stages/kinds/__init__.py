"""A file for each `kind` of stage, named after it. Its `Kind` is a subclass of `Stage`."""
