"""Finds, lists and reads texts in the forms that users have them in."""
