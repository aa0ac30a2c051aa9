"""Traces a network for a converter."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.inference.export.formats import Converter
from regraft.tasks.exportable import InputSpec


def trace(
    network: Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]],
    inputs: Mapping[str, InputSpec],
    outputs: Sequence[str],
    converter: Converter,
) -> Any:
    """Returns a concrete function, which gives as many of the network's results as `outputs` names."""

    def named(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(outputs, network(tensors), strict=False))

    specs = [
        tf.TensorSpec([None if isinstance(size, str) else size for size in spec.shape], spec.dtype, name)
        for name, spec in inputs.items()
    ]
    with contextlib.ExitStack() as stack:
        for module, name, replacement in ((tf, "roll", _roll), *converter.REPLACED):
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, replacement)
        return tf.function(named, autograph=False).get_concrete_function(*specs)


def _roll(tensor: tf.Tensor, shift: Any, axis: Any) -> tf.Tensor:
    """Is tf.roll, which shifts Swin's windows and which LiteRT lacks, for axes of a known size."""
    for places, along in np.broadcast(shift, axis):
        size = tensor.shape[along]
        first, last = tf.split(tensor, [size - places % size, places % size], int(along))
        tensor = tf.concat([last, first], int(along))
    return tensor
