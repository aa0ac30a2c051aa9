"""The functions that the commands call, and that users of Python do."""
