"""Hashes runs of one to three token ids into buckets, alike in NumPy and in a graph."""

from typing import Any

import numpy as np

from regraft.classification.heads.head import BUCKETS, Ngrams

_LONGEST = 3
# Small enough that no product with a bucket overflows 32 bits, which is all that LiteRT's delegates take.
_MULTIPLIER = 1021


def _extended(buckets: Any, ids: Any) -> Any:
    return (buckets * _MULTIPLIER + ids + 1) % BUCKETS


def buckets_in(ids: np.ndarray) -> np.ndarray:
    """Returns the distinct buckets of a sequence with its special tokens, sorted."""
    runs = [_extended(0, ids)]
    for length in range(1, _LONGEST):
        runs.append(_extended(runs[-1][:-1], ids[length:]))
    return np.unique(np.concatenate(runs)).astype(np.int32)


def logits_in_graph(ids: Any, mask: Any, layer: Ngrams) -> Any:
    """Computes `Ngrams.logits` from tensors of padded ids."""
    import tensorflow as tf

    # Row 0 is all zeros, for padding, repeats and the n-grams that are not known.
    table = np.zeros(BUCKETS, np.int32)
    table[layer.buckets] = 1 + np.arange(len(layer.buckets))
    rows = tf.constant(table)
    squares = np.pad(layer.squares, (1, 0))
    kernel = np.pad(layer.kernel, ((1, 0), (0, 0)))

    def shifted(values: tf.Tensor) -> tf.Tensor:
        return tf.pad(values, ((0, 0), (0, 1)))[:, 1:]

    found = []
    buckets = tf.zeros_like(ids)
    for _ in range(_LONGEST):
        buckets = _extended(buckets, ids)
        found.append(tf.gather(rows, buckets) * mask)
        ids = shifted(ids)
        mask = shifted(mask)
    # Sorted, so that a repeat lies beside its first. ONNX Runtime and LiteRT both sort floats.
    joined = tf.cast(tf.concat(found, axis=1), tf.float32)
    ordered = tf.cast(tf.math.top_k(joined, tf.shape(joined)[1]).values, tf.int32)
    distinct = tf.minimum(ordered - shifted(ordered), 1) * ordered
    length = tf.math.rsqrt(tf.reduce_sum(tf.gather(squares, distinct), axis=1, keepdims=True) + 1e-12)
    return tf.reduce_sum(tf.gather(kernel, distinct), axis=1) * length
