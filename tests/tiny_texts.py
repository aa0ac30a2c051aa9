"""Texts that the tiny BERT of tiny_bert.py can learn: the labels are the colours that they name."""

import csv

import numpy as np
from tiny_bert import COLOURS, THINGS, write_one_block, write_transformers

LABELS = COLOURS[:3]


def labelled(count, several=False, seed=0):
    """Returns distinct texts, each with its list of labels."""
    rng, rows = np.random.default_rng(seed), {}
    while len(rows) < count:
        labels = [c for c in LABELS if rng.random() < 0.4] if several else [LABELS[len(rows) % 3]]
        words = [*rng.choice([*THINGS, "the", "old"], rng.integers(3, 7)), *labels, *labels]
        rows[" ".join(rng.permutation(words))] = labels
    return list(rows.items())


def write_csv(path, rows, header=("text", "label"), **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


def write_texts(path, count, several=False, seed=0):
    return write_csv(path, [(text, "|".join(labels)) for text, labels in labelled(count, several, seed)])


def write_encoder(folder):
    return write_one_block(folder, write_transformers, spread=0.2)
