"""Loading and serving trained models."""
