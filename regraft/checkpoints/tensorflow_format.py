"""Reads TensorFlow checkpoints of every version by tensor name, with no graph, and writes V2 bundles."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import storage
from regraft.checkpoints import locate, object_graph
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.training_state import ITERATOR
from regraft.checkpoints.types import Checkpoint, CheckpointReader, Heads, StoredTensor, natural_key
from regraft.errors import RegraftError

PREFIX = "backbone.ckpt"
_NUMBERED_LAYER = re.compile(r"(^|/)(layer_with_weights-|_operations/)\d")


@contextlib.contextmanager
def _reader(checkpoint: Checkpoint) -> Iterator[Any]:
    # TensorFlow reads a path as a pattern, so the files are linked under a plain name.
    with tempfile.TemporaryDirectory() as scratch:
        for file in checkpoint.files:
            os.symlink(file, f"{scratch}/plain{file.removeprefix(checkpoint.path)}")
        try:
            yield tf.compat.v1.train.NewCheckpointReader(f"{scratch}/plain")
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            cause = str(error).replace(f"{scratch}/plain", checkpoint.path).splitlines()[0]
            raise RegraftError(
                f"{checkpoint.path} is damaged, cut short, or holds a type that TensorFlow no longer reads "
                f"({cause}).\nDownload or save it again."
            ) from None


def read_tensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    with _reader(checkpoint) as reader:
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


class TensorFlowReader(CheckpointReader):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with _reader(checkpoint) as reader:
            shapes = reader.get_variable_to_shape_map()
            types = reader.get_variable_to_dtype_map()
            has_graph = shapes.pop(object_graph.KEY, None) is not None
            self._graph = object_graph.parse(reader.get_tensor(object_graph.KEY)) if has_graph else None
        described = self._graph.descriptions() if self._graph else {}
        described |= {name: (ITERATOR, "") for name in shapes if types[name] == tf.variant}
        tensors = [
            StoredTensor(name, tuple(shape), *described.get(name, [name.partition("/.ATTRIBUTES/")[0]]))
            for name, shape in shapes.items()
        ]
        self.tensors = sorted(tensors, key=lambda tensor: natural_key(tensor.full_path))

    def heads(self, weights: list[StoredTensor]) -> Heads:
        layers = [tensor for tensor in weights if tensor.shape]
        in_order = bool(layers) and all(_NUMBERED_LAYER.search(tensor.full_path) for tensor in layers)
        return find_heads(layers if in_order else weights, in_order=in_order)

    def write(self, kept: dict[str, str], folder: str) -> str:
        with _reader(self._checkpoint) as reader:
            values = {name: tf.constant(reader.get_tensor(source)) for name, source in kept.items()}
        if self._graph:
            dropped = {tensor.name for tensor in self.tensors} - kept.keys()
            values[object_graph.KEY] = tf.constant(self._graph.without(dropped))
        names = sorted(values)
        tf.raw_ops.SaveV2(
            prefix=f"{folder}/{PREFIX}",
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            tensors=[values[name] for name in names],
        )
        # Relative, so that the folder can be moved.
        storage.write_bytes(f"{folder}/{locate.STATE}", f'model_checkpoint_path: "{PREFIX}"\n'.encode())
        return PREFIX
