"""The image classifier: its network, embeddings and export."""
