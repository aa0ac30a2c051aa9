"""Reads TensorFlow checkpoints of every version by tensor name, with no graph, and writes V2 bundles."""

import collections
import contextlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from regraft import storage
from regraft.checkpoints import locate
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.types import ITERATOR, Checkpoint, CheckpointReader, Heads, StoredTensor, natural_key
from regraft.errors import RegraftError

PREFIX = "backbone.ckpt"
_NUMBERED_LAYER = re.compile(r"(^|/)(layer_with_weights-|_operations/)\d")
_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# What identifies an optimizer, whatever the user called it.
_OPTIMIZER_PARTS = {"iter", "iterations", "_iterations", "beta1_power"}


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
            has_graph = shapes.pop(_GRAPH_KEY, None) is not None
            self._graph = _parse_graph(reader.get_tensor(_GRAPH_KEY)) if has_graph else None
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
            values[_GRAPH_KEY] = tf.constant(self._graph.without(dropped))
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


def _parse_graph(serialized: object) -> "ObjectGraph | None":
    """Returns None for an empty or unreadable graph: the tensors can still be identified by their keys."""
    try:
        graph = TrackableObjectGraph.FromString(serialized)
    except (DecodeError, TypeError):
        return None
    return ObjectGraph(graph) if graph.nodes else None


def _model_path(path: str | None, own_name: str) -> str:
    if path is None:
        return f"optimizer/{own_name}"
    # A SavedModel only numbers its variables.
    if re.fullmatch(r"/\w*variables/\d+", path) and "/" in own_name:
        return own_name
    return re.sub(r"/_(?=kernel$)", "/", path[1:])


class ObjectGraph:
    """The graph by which a TF2 checkpoint's tensors are matched to Python objects."""

    def __init__(self, graph: TrackableObjectGraph) -> None:
        self._graph = graph

    def descriptions(self) -> dict[str, tuple[str, str]]:
        """Maps each key to a path that avoids optimizers, and to the variable's own name.

        Keys cannot be trusted: Keras 3 stores a model's weights as optimizer/_trainable_variables/N.
        """
        nodes = self._graph.nodes
        paths = {0: ""}
        queue = collections.deque([0])
        while queue:
            parent = queue.popleft()
            for child in nodes[parent].children:
                if child.node_id not in paths and not self._is_optimizer(child.node_id):
                    paths[child.node_id] = f"{paths[parent]}/{child.local_name}"
                    queue.append(child.node_id)
        return {
            item.checkpoint_key: (_model_path(paths.get(index), item.full_name), item.full_name)
            for index, node in enumerate(nodes)
            for item in node.attributes
        }

    def _is_optimizer(self, index: int) -> bool:
        node = self._graph.nodes[index]
        parts = {child.local_name for child in node.children}
        has_rate = any("learning_rate" in part or part == "_variables" for part in parts)
        return bool(node.slot_variables) or (has_rate and bool(parts & _OPTIMIZER_PARTS))

    def without(self, dropped: Collection[str]) -> bytes:
        """Serialises the graph without the dropped keys and the optimizers, which restoring would ask for."""
        graph = TrackableObjectGraph()
        graph.CopyFrom(self._graph)
        removed = set()
        for index, node in enumerate(graph.nodes):
            if self._is_optimizer(index) or any(a.checkpoint_key in dropped for a in node.attributes):
                removed.add(index)
                node.Clear()
        for node in graph.nodes:
            children = [child for child in node.children if child.node_id not in removed]
            del node.children[:]
            node.children.extend(children)
        return bytes(graph.SerializeToString(deterministic=True))
