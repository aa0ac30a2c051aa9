"""Extractive question answering with a text encoder."""
