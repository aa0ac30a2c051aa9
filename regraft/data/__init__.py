"""From a user's data to accounted, split examples."""
