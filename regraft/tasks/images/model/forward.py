"""Runs a network for inference, in batches of one size."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.backbones.vision.base import Architecture
from regraft.parallel import ordered_map
from regraft.training.devices import has_gpu

# Below this many images, compiling takes longer than it saves.
_XLA_MIN_IMAGES = 200


def uses_xla(architecture: Architecture, images: int) -> bool:
    """Tells whether compiling with XLA pays for so many images."""
    return images >= _XLA_MIN_IMAGES and (architecture.traits.xla_on_cpu or has_gpu())


def inference_batch_size(architecture: Architecture) -> int:
    """Chooses the batch size: on a CPU, small enough for the activations to stay in its cache."""
    return 128 if has_gpu() else min(max(2, 100_000 // architecture.preprocessing.size**2), 32)


def parallel_batches() -> int | None:
    """Returns how many batches run at once. None means one for each core, which beats one large batch."""
    return 1 if has_gpu() else None


class Forward:
    """Runs a function of one tensor on NumPy batches of any length, from any thread."""

    def __init__(self, function: Callable[[Any], Any], architecture: Architecture, xla: bool) -> None:
        self._function, self._batch_size, self._xla = function, inference_batch_size(architecture), xla
        self._traced: Any = None
        self._tracing = threading.Lock()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with self._tracing:
            if self._traced is None:
                spec = tf.TensorSpec((self._batch_size if self._xla else None, *rows.shape[1:]), rows.dtype)
                compiled = tf.function(self._as_float, jit_compile=self._xla, autograph=False)
                self._traced = compiled.get_concrete_function(spec)
        if len(rows) <= self._batch_size:
            return self._run(rows)
        parts = np.split(rows, range(self._batch_size, len(rows), self._batch_size))
        return np.concatenate(list(ordered_map(self._run, parts, parallel_batches())))

    def _run(self, rows: np.ndarray) -> np.ndarray:
        # XLA compiles once per shape, so a short batch is padded.
        count = len(rows)
        if self._xla and count < self._batch_size:
            rows = np.resize(rows, (self._batch_size, *rows.shape[1:]))
        return self._traced(tf.constant(rows)).numpy()[:count]

    def _as_float(self, rows: tf.Tensor) -> tf.Tensor:
        return self._function(tf.cast(rows, tf.float32))
