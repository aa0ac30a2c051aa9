"""Finds a Keras model's heads in its graph, and cuts them off."""

from collections.abc import Iterator
from typing import Any

import keras

from regraft.checkpoints.heads import AUXILIARY, HEAD
from regraft.checkpoints.source import Heads, Tensor
from regraft.errors import RegraftError, some

FILE = "backbone.keras"
# The mark travels in the model's name, so that it holds when the file is moved.
_MARK = "_headless"
_OUTPUT_ACTIVATIONS = ("linear", "softmax", "log_softmax", "sigmoid")
_POOLS = (keras.layers.GlobalAveragePooling2D, keras.layers.GlobalMaxPooling2D)


class KerasSource:
    def __init__(self, model: keras.Model, architecture: str = "") -> None:
        if not _has_graph(model):
            raise RegraftError(
                f'The Keras model "{model.name}" has no graph of layers to cut.\n'
                "Save a Functional model, or a Sequential one that starts with keras.Input."
            )
        self._model, self._architecture = model, architecture or model.name.removesuffix(_MARK)
        named = {id(variable): (name, variable) for name, variable in _named_weights(model)}
        self._names = {key: name for key, (name, _) in named.items()}
        self.tensors = [Tensor(name, tuple(variable.shape)) for name, variable in named.values()]

    def heads(self, weights: list[Tensor]) -> Heads:
        found = None if self._model.name.endswith(_MARK) else _heads(self._model)
        reasons, classes = found or ({}, None)
        return Heads(self._architecture, {self._names[key]: why for key, why in reasons.items()}, classes)

    def write(self, kept: dict[str, str], folder: str) -> str:
        dropped = {key for key, name in self._names.items() if name not in kept}
        body = _cut(self._model, dropped)
        left = {self._names[id(variable)] for variable in body.weights} if body else set()
        if not body or left != kept.keys():
            raise RegraftError(
                f"A Keras model can lose only whole layers, from its end; {some(sorted(kept.keys() - left))} "
                "would be cut off too.\nAdd those to --drop, or drop less."
            )
        body.name = self._model.name.removesuffix(_MARK) + _MARK
        body.save(f"{folder}/{FILE}")
        return FILE


def _graph(model: keras.Model) -> Any:
    return getattr(model, "_functional", model)


def _has_graph(operation: Any) -> bool:
    return isinstance(operation, keras.Model) and hasattr(_graph(operation), "_nodes_by_depth")


def _named_weights(layer: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Variable]]:
    inner = layer._flatten_layers(include_self=False, recursive=False)
    below = {id(variable) for child in inner for variable in child.weights}
    yield from ((path + variable.name, variable) for variable in layer.weights if id(variable) not in below)
    for child in inner:
        yield from _named_weights(child, f"{path}{child.name}/")


def _producer(tensor: Any) -> tuple[Any, list[Any]]:
    operation, node, _ = tensor._keras_history
    return operation, operation._inbound_nodes[node].input_tensors


def _ids(operation: Any) -> frozenset[int]:
    return frozenset(map(id, getattr(operation, "weights", ())))


def _upstream(model: keras.Model) -> dict[int, frozenset[int]]:
    """For each tensor in the graph, the weights that it depends on."""
    reach: dict[int, frozenset[int]] = {id(tensor): frozenset() for tensor in model.inputs}
    by_depth = _graph(model)._nodes_by_depth
    for node in (node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]):
        weights = _ids(node.operation).union(*(reach.get(id(tensor), ()) for tensor in node.input_tensors))
        reach |= {id(tensor): weights for tensor in node.outputs}
    return reach


def _heads(model: keras.Model) -> tuple[dict[int, str], int | None] | None:
    """The weights of every head, and the main one's width. None if the model does not end in one."""
    reach = _upstream(model)
    # The main output is the deepest one that is not called auxiliary.
    main = max(
        model.outputs, key=lambda out: ("aux" not in _producer(out)[0].name.lower(), len(reach[id(out)]))
    )
    if not (found := _head_under(main)):
        return None
    others = frozenset().union(*(reach[id(output)] for output in model.outputs)) - reach[id(main)]
    return dict.fromkeys(others, AUXILIARY) | found[0], found[1]


def _head_under(tensor: Any) -> tuple[dict[int, str], int | None] | None:
    """A head is a last Dense layer or 1x1 convolution, with no hidden layer's activation after it."""
    pooled = False
    while True:
        operation, inputs = _producer(tensor)
        activation = getattr(getattr(operation, "activation", None), "__name__", "linear")
        if (
            len(inputs) != 1
            or activation not in _OUTPUT_ACTIVATIONS
            or isinstance(operation, keras.layers.ReLU)
        ):
            return None
        if _ids(operation):
            break
        tensor, pooled = inputs[0], pooled or isinstance(operation, _POOLS)
    if _has_graph(operation):
        return _heads(operation)
    pointwise = isinstance(operation, keras.layers.Conv2D) and operation.kernel_size == (1, 1)
    is_vector = all(side == 1 for side in tensor.shape[1:-1])
    if (pointwise or isinstance(operation, keras.layers.Dense)) and (is_vector or pooled):
        return dict.fromkeys(_ids(operation), HEAD), int(tensor.shape[-1])
    return None


def _cut(model: keras.Model, dropped: set[int]) -> keras.Model | None:
    """The largest model, from the same inputs, that uses none of the dropped weights."""
    reach = _upstream(model)
    ends: dict[int, tuple[Any, frozenset[int]]] = {}
    seen, stack = set(), list(reversed(model.outputs))
    while stack:
        tensor = stack.pop()
        if id(tensor) in seen:
            continue
        seen.add(id(tensor))
        operation, inputs = _producer(tensor)
        below = frozenset().union(*(reach[id(each)] for each in inputs))
        if not reach[id(tensor)] & dropped:
            if isinstance(operation, keras.layers.Dropout):  # it belonged to the head
                stack += inputs
            else:
                ends[id(tensor)] = tensor, reach[id(tensor)]
        elif _has_graph(operation) and not below & dropped and (inner := _cut(operation, dropped)):
            ends[id(tensor)] = inner(inputs if len(inputs) > 1 else inputs[0]), below | _ids(inner)
        else:
            stack += inputs
    outputs: list[tuple[Any, frozenset[int]]] = []
    # Where an auxiliary head branched off is no output.
    for tensor, weights in sorted(ends.values(), key=lambda end: (-len(end[1]), len(end[0].shape))):
        if not any(weights <= other for _, other in outputs):
            outputs.append((tensor, weights))
    tensors = [tensor for tensor, _ in outputs if not any(tensor is start for start in model.inputs)]
    if not tensors:
        return None
    inputs = model.inputs if len(model.inputs) > 1 else model.inputs[0]
    return keras.Model(inputs, tensors if len(tensors) > 1 else tensors[0], name=model.name)
