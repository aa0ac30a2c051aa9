"""Listing, splitting and accounting for a user's data, shared by every task."""
