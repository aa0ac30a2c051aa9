"""Extractive question answering with BERT and DistilBERT."""
