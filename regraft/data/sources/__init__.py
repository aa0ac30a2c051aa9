"""Tells what a path holds, and lists training and held-out data, for every task."""
