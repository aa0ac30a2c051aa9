"""Reads questions in the forms that users have them in."""
