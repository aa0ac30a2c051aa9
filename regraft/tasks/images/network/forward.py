"""Runs a network for inference, in batches that fit in memory."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.backbones.vision.base import Architecture
from regraft.parallel import ordered_map
from regraft.tasks.images.network.classifier import Network
from regraft.training.devices import has_gpu
from regraft.training.memory import GPU_TENSOR_VALUES, BatchLimit
from regraft.training.precision import overflowed

# Below this many images, compiling takes longer than it saves.
_XLA_MIN_IMAGES = 64
_XLA_MIN_GPU_IMAGES = 200
_MAX_GPU_BATCH = 128


def uses_xla(architecture: Architecture, images: int, training: bool = False) -> bool:
    """Tells whether compiling with XLA pays for so many images."""
    if has_gpu():
        return images >= _XLA_MIN_GPU_IMAGES
    family = architecture.traits
    tiny = training and architecture.preprocessing.size <= family.xla_training_size
    return images >= _XLA_MIN_IMAGES and (family.xla_on_cpu or tiny)


def inference_batch_size(architecture: Architecture, gpu: bool) -> int:
    """Chooses a batch size whose activations fit a GPU's memory, or stay in a CPU's cache."""
    if not gpu:
        return min(max(2, 100_000 // architecture.preprocessing.size**2), 32)
    fitting = max(1, GPU_TENSOR_VALUES // architecture.traits.largest_activation(architecture))
    # A power of two divides the groups that callers pass, so that few batches need padding.
    return min(1 << (fitting.bit_length() - 1), _MAX_GPU_BATCH)


def parallel_batches() -> int | None:
    """Returns how many batches run at once. None means one for each core, which beats one large batch."""
    return 1 if has_gpu() else None


class Forward:
    """Runs a function of a network and one tensor on NumPy batches of any length, from any thread."""

    def __init__(self, network: Network, function: Callable[[Network, Any], Any], xla: bool) -> None:
        self._network = network
        self._function = function
        self._xla = xla
        self._limit = BatchLimit(inference_batch_size(network.architecture, has_gpu()), "image")
        self._traced: dict[int | None, Any] = {}
        self._float32: Forward | None = None
        self.pads_lone_images = True
        self._lock = threading.Lock()

    @property
    def batch_size(self) -> int:
        return self._limit.size

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        outputs = self._in_batches(rows)
        if again := overflowed(outputs, self._network.precision):
            with self._lock:
                self._float32 = self._float32 or Forward(self._network.float32_copy(), self._function, False)
            outputs[again] = self._float32(rows[again])
        return outputs

    def forget_weights(self) -> None:
        """Drops the float32 copy of the network, which is stale once training has changed the weights."""
        self._float32 = None

    def _in_batches(self, rows: np.ndarray) -> np.ndarray:
        while len(rows) <= (size := self._limit.size):
            # XLA compiles once per shape, so a short batch is padded.
            pads = self._xla and len(rows) < size and (len(rows) > 1 or self.pads_lone_images)
            batch = np.resize(rows, (size, *rows.shape[1:])) if pads else rows
            with self._limit.halving(len(batch)):
                return self._trace(batch)(tf.constant(batch)).numpy()[: len(rows)]
        parts = np.split(rows, range(size, len(rows), size))
        return np.concatenate(list(ordered_map(self._in_batches, parts, parallel_batches())))

    def _trace(self, batch: np.ndarray) -> Any:
        size = len(batch) if self._xla else None
        with self._lock:
            if size not in self._traced:
                spec = tf.TensorSpec((size, *batch.shape[1:]), batch.dtype)
                compiled = tf.function(self._as_float, jit_compile=self._xla, autograph=False)
                self._traced[size] = compiled.get_concrete_function(spec)
            return self._traced[size]

    def _as_float(self, rows: tf.Tensor) -> tf.Tensor:
        return self._function(self._network, tf.cast(rows, tf.float32))
