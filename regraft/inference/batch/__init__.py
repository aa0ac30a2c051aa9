"""Batch prediction: every row of any source, with drift and the inputs that are worth labelling."""
