"""Reads texts with their spans, and writes them as records."""
