"""What every classifier shares, whatever its input: labels, features, heads, scores and the report."""
