"""The parts of the server: requests, batching, the current model and metrics."""
