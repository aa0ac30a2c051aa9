"""The heads that are fitted on frozen features, and the search among them."""
