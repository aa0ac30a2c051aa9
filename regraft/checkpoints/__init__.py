"""Finding a pretrained checkpoint and removing its heads."""
