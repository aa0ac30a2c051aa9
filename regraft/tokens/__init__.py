"""What every task that reads text shares: cutting, windows, padding, batching by length, and encoders."""
