"""Image records, and tools that look into them."""
