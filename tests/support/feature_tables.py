"""Reads and computes features, for tests that want them all at once."""

import contextlib
from types import SimpleNamespace

import numpy as np

from regraft.classification.features import Features, read_rows


def read_table(folder, split, joined=False):
    ids, labels, vectors, _ = zip(*read_rows(folder, Features.read(folder), split, joined), strict=True)
    return SimpleNamespace(ids=list(ids), labels=np.array(labels)[:, 0], vectors=np.stack(vectors))


def embed_and_store(embedder, images):
    """Returns the vectors and how many were computed, once those are in the cache."""
    vectors, computed = embedder(images)
    with contextlib.closing(embedder.cache.writer()) as writer:
        writer.put((images[index].digest, vectors[index]) for index in computed)
    return vectors, len(computed)
