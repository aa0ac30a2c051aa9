"""regraft export: converts a model, and checks the result in its own runtime."""
