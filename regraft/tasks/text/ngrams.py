"""Hashes runs of one to three token ids into buckets, alike in NumPy and in a graph."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from regraft.classification.heads.head import BUCKETS, MOST_TOKENS, SKETCH_WIDTH, Ngrams, places_and_signs

_LONGEST = 3
# Small enough that no product with a bucket overflows 32 bits, which is all that LiteRT's delegates take.
_MULTIPLIER = 1021
_COLUMNS = 16


def _extended(buckets: Any, ids: Any) -> Any:
    return (buckets * _MULTIPLIER + ids + 1) % BUCKETS


def buckets_in(ids: np.ndarray) -> np.ndarray:
    """Returns the distinct buckets of a sequence with its special tokens, sorted."""
    runs = [_extended(0, ids)]
    for length in range(1, _LONGEST):
        runs.append(_extended(runs[-1][:-1], ids[length:]))
    return np.unique(np.concatenate(runs)).astype(np.int32)


def _distinct_in_graph(ids: Any, mask: Any, number_of: Callable[[Any], Any]) -> Any:
    """Returns the number of each distinct n-gram in padded ids, with 0 in place of padding and repeats."""
    import tensorflow as tf

    def shifted(values: tf.Tensor) -> tf.Tensor:
        return tf.pad(values, ((0, 0), (0, 1)))[:, 1:]

    found = []
    buckets = tf.zeros_like(ids)
    for _ in range(_LONGEST):
        buckets = _extended(buckets, ids)
        found.append(number_of(buckets) * mask)
        ids = shifted(ids)
        mask = shifted(mask)
    # Sorted, so that a repeat lies beside its first. ONNX Runtime and LiteRT both sort floats.
    joined = tf.cast(tf.concat(found, axis=1), tf.float32)
    ordered = tf.cast(tf.math.top_k(joined, tf.shape(joined)[1]).values, tf.int32)
    return tf.minimum(ordered - shifted(ordered), 1) * ordered


def logits_in_graph(ids: Any, mask: Any, layer: Ngrams) -> Any:
    """Computes `Ngrams.logits` from tensors of padded ids."""
    import tensorflow as tf

    # Row 0 is all zeros, also for the n-grams that are not known.
    table = np.zeros(BUCKETS, np.int32)
    table[layer.buckets] = 1 + np.arange(len(layer.buckets))
    distinct = _distinct_in_graph(ids, mask, functools.partial(tf.gather, tf.constant(table)))
    squares = np.pad(layer.squares, (1, 0))
    kernel = np.pad(layer.kernel, ((1, 0), (0, 0)))
    length = tf.math.rsqrt(tf.reduce_sum(tf.gather(squares, distinct), axis=1, keepdims=True) + 1e-12)
    return tf.reduce_sum(tf.gather(kernel, distinct), axis=1) * length


def sketch_in_graph(ids: Any, mask: Any) -> Any:
    """Computes `sketch_of` from tensors of padded ids."""
    import tensorflow as tf

    distinct = _distinct_in_graph(ids, mask, lambda buckets: tf.minimum(buckets + 1, MOST_TOKENS + 2))
    # The first and the last have no sign, for what does not count.
    places, signs = (
        np.pad(values, 1).astype(np.int32) for values in places_and_signs(np.arange(MOST_TOKENS + 1))
    )
    places = tf.gather(places, distinct)
    # A place is a row and a column, so one small product adds them all up.
    eye = np.eye(SKETCH_WIDTH, dtype=np.float32)
    rows = tf.gather(eye.reshape(SKETCH_WIDTH, -1, _COLUMNS).sum(axis=2), places)
    columns = tf.gather(eye.reshape(SKETCH_WIDTH, -1, _COLUMNS).sum(axis=1), places)
    signed = rows * tf.expand_dims(tf.cast(tf.gather(signs, distinct), tf.float32), -1)
    vectors = tf.reshape(tf.matmul(signed, columns, transpose_a=True), (-1, SKETCH_WIDTH))
    return vectors * tf.math.rsqrt(tf.maximum(tf.reduce_sum(tf.square(vectors), axis=1, keepdims=True), 1))
