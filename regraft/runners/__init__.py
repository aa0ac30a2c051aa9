"""Compiling the pipeline, and running it."""
