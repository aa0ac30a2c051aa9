"""The graph by which a TF2 checkpoint's tensors are matched to Python objects."""

import collections
import re
from collections.abc import Collection

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# What identifies an optimizer, whatever the user called it.
_OPTIMIZER_PARTS = {"iter", "iterations", "_iterations", "beta1_power"}


def parse(serialized: object) -> "ObjectGraph | None":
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
    def __init__(self, graph: TrackableObjectGraph) -> None:
        self._graph = graph

    def descriptions(self) -> dict[str, tuple[str, str]]:
        """Maps each key to a path that avoids optimizers, and to the variable's own name.

        Keys cannot be trusted: Keras 3 stores a model's weights as optimizer/_trainable_variables/N.
        """
        nodes = self._graph.nodes
        paths, queue = {0: ""}, collections.deque([0])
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
