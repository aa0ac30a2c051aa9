"""Finds doubtful labels and near-duplicates from frozen features."""
