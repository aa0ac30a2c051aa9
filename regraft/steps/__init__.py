"""One module for each component, whose `run` is all that compiled pipelines call."""
