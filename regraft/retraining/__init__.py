"""Runs that answer to a registry: whether to train, whether to promote, and how each ended."""
