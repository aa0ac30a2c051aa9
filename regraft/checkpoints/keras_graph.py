"""Reads a Keras model's graph: finds its heads, cuts them off, and tells whether it scales raw pixels."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from regraft.checkpoints.heads import AUXILIARY, HEAD, HEAD_WORD, KERNEL_SCOPE
from regraft.checkpoints.keras_internals import graph_of, has_graph, nodes_of, producer, sublayers
from regraft.checkpoints.types import CheckpointReader, Heads, StoredTensor
from regraft.errors import RegraftError, join_first

FILE = "backbone.keras"
# Ends a stripped model's name, so that it is recognised even if the file is moved.
_HEADLESS_SUFFIX = "_headless"
_SCORE_FUNCTIONS = ("softmax", "log_softmax", "logsoftmax", "sigmoid")
_POOLS = (keras.layers.GlobalAveragePooling2D, keras.layers.GlobalMaxPooling2D)
# All that may stand between a head and its output. After anything else, a layer is taken for a hidden one.
_NEUTRAL = ("linear", "reshape", "flatten", "dropout", "identity", "cast", "squeeze")
_MERGES = (keras.layers.Concatenate, keras.layers.Average)

# Why each weight goes, by its id, and the head's width.
_HeadWeights = tuple[dict[int, str], int]
_LEVELS = (0, 100, 255)
_TRIAL_SIDE = 32
# Raw pixels are either shrunk, or centred on a value that no scaled pixel reaches.
_MAX_SLOPE = 0.05
_MIN_CENTRE = 5


class KerasModelReader(CheckpointReader):
    def __init__(
        self, model: keras.Model, architecture: str = "", sources: dict[str, str] | None = None
    ) -> None:
        """`sources` holds the path that each layer had in its file, if the model has been rebuilt."""
        if not has_graph(model):
            raise RegraftError(
                f'The Keras model "{model.name}" has no graph of layers to cut.\n'
                "Save a Functional model, or a Sequential one that starts with keras.Input."
            )
        self._model = model
        self._architecture = architecture or model.name.removesuffix(_HEADLESS_SUFFIX)
        named = {id(variable): (name, variable) for name, variable in _named_weights(model)}
        self._names = {key: name for key, (name, _) in named.items()}
        self.tensors = []
        for name, variable in named.values():
            layer, _, rest = name.partition("/")
            self.tensors.append(
                StoredTensor(name, tuple(variable.shape), f"{sources[layer]}/{rest}" if sources else "")
            )

    def scales_input(self) -> bool:
        return _scales_input(graph_of(self._model))

    def heads(self, weights: list[StoredTensor]) -> Heads:
        head_weights = None if self._model.name.endswith(_HEADLESS_SUFFIX) else _heads(self._model)
        reasons, classes = head_weights or ({}, None)
        reasons |= {key: HEAD for key, name in self._names.items() if name.startswith(KERNEL_SCOPE)}
        return Heads(self._architecture, {self._names[key]: reasons[key] for key in reasons}, classes)

    def write(self, kept: dict[str, str], folder: str) -> str:
        dropped = {key for key, name in self._names.items() if name not in kept}
        backbone = _cut(self._model, dropped)
        left = {self._names[id(variable)] for variable in backbone.weights} if backbone else set()
        if not backbone or left != kept.keys():
            raise RegraftError(
                f"A Keras model can lose only whole layers, from its end; "
                f"{join_first(sorted(kept.keys() - left))} "
                "would be cut off too.\nAdd those to --drop, or drop less."
            )
        # A model that has lost layers was trained as it stands, and one stripped before stays as it was.
        if not dropped and not self._model.name.endswith(_HEADLESS_SUFFIX) and _is_bare_convnext(backbone):
            backbone = _pooled_before_last_norm(backbone)
        backbone.name = self._model.name.removesuffix(_HEADLESS_SUFFIX) + _HEADLESS_SUFFIX
        backbone.save(f"{folder}/{FILE}")
        return FILE


def _is_bare_convnext(model: keras.Model) -> bool:
    """Tells a ConvNeXt built with include_top=False, which applies its head's norm to the feature map."""
    output, *others = model.outputs
    ends_in_norm = isinstance(producer(output)[0], keras.layers.LayerNormalization)
    is_convnext = any(type(layer).__module__.endswith("applications.convnext") for layer in model.layers)
    return is_convnext and ends_in_norm and len(output.shape) == 4 and not others


def _pooled_before_last_norm(model: keras.Model) -> keras.Model:
    """Restores the order in which the norm was trained. The saved graph then says so itself."""
    norm, (feature_map,) = producer(model.outputs[0])
    moved = keras.layers.LayerNormalization.from_config(norm.get_config() | {"axis": -1})
    features = moved(keras.layers.GlobalAveragePooling2D(name=f"{norm.name}_pool")(feature_map))
    moved.set_weights(norm.get_weights())
    return keras.Model(graph_of(model).input, features)


def _named_weights(layer: keras.Layer, path: str = "") -> Iterator[tuple[str, keras.Variable]]:
    inner = sublayers(layer, include_self=False, recursive=False)
    below = {id(variable) for child in inner for variable in child.weights}
    yield from ((path + variable.name, variable) for variable in layer.weights if id(variable) not in below)
    for child in inner:
        yield from _named_weights(child, f"{path}{child.name}/")


def _weight_ids(operation: Any) -> frozenset[int]:
    return frozenset(map(id, getattr(operation, "weights", ())))


def _upstream(model: keras.Model) -> dict[int, frozenset[int]]:
    """Maps each tensor in the graph to the weights and inputs that it depends on."""
    reach = {id(tensor): frozenset([id(tensor)]) for tensor in model.inputs}
    for node in nodes_of(model):
        weights = _weight_ids(node.operation).union(*(reach.get(id(x), ()) for x in node.input_tensors))
        reach |= {id(tensor): weights for tensor in node.outputs if id(tensor) not in reach}
    return reach


def _heads(model: keras.Model) -> _HeadWeights | None:
    """Returns the weights of every head and the main one's width, or None if no output ends in a head."""
    reach = _upstream(model)
    weights = {id(variable): variable for variable in model.weights}
    head_of = {id(output): head for output in model.outputs if (head := _head_before(output))}
    tasks = [out for out in model.outputs if "aux" not in producer(out)[0].name.lower()] or model.outputs
    if not (headed := [output for output in tasks if id(output) in head_of]):
        return None
    main = max(headed, key=lambda output: len(reach[id(output)]))
    shared = frozenset.intersection(*(reach[id(output)] for output in tasks))
    unshared = reach[id(main)] - shared - head_of[id(main)][0].keys()
    # Outputs that part after the last convolution are tasks on one backbone; an earlier one is auxiliary.
    if len(tasks) > 1 and not any(len(weights[key].shape) > 2 for key in unshared & weights.keys()):
        reasons = {key: HEAD for output in tasks for key in reach[id(output)] - shared if key in weights}
        main = headed[0]
        backbone = shared
    else:
        reasons = {}
        backbone = reach[id(main)]
    reasons |= head_of[id(main)][0]
    return dict.fromkeys(weights.keys() - backbone, AUXILIARY) | reasons, head_of[id(main)][1]


def _function_of(operation: Any) -> str:
    activation = getattr(operation, "activation", None)
    return str(getattr(activation, "__name__", type(operation).__name__)).lower()


def _head_before(tensor: Any, scored: bool = False, pooled: bool = False) -> _HeadWeights | None:
    """Finds the head that produces a tensor: a last Dense layer or 1x1 convolution.

    `scored` says that a softmax or sigmoid follows the tensor, and `pooled` that global pooling does.
    """
    operation, inputs = producer(tensor)
    function = _function_of(operation)
    scored = scored or function in _SCORE_FUNCTIONS
    pooled = pooled or isinstance(operation, _POOLS)
    reasons = dict.fromkeys(_weight_ids(operation), HEAD)
    if has_graph(operation) and reasons:
        return _heads(operation)
    pointwise = isinstance(operation, keras.layers.Conv2D) and operation.kernel_size == (1, 1)
    if pointwise or isinstance(operation, keras.layers.Dense):
        is_vector = pooled or all(side == 1 for side in tensor.shape[1:-1])
        plain = function == "linear" and (is_vector or HEAD_WORD.fullmatch(operation.name))
        return (reasons, int(tensor.shape[-1])) if scored or plain else None
    if isinstance(operation, _MERGES):
        branches = [_head_before(each, scored, pooled) for each in inputs]
        heads = [head for head in branches if head]
        # Joined linear layers are as likely to be features, so it takes a score to tell.
        is_scored = scored or all(_function_of(producer(each)[0]) in _SCORE_FUNCTIONS for each in inputs)
        if len(heads) < len(branches) or not is_scored:
            return None
        return {key: reason for head in heads for key, reason in head[0].items()}, int(tensor.shape[-1])
    if reasons:
        passes = scored and isinstance(operation, keras.layers.BatchNormalization)
    else:
        passes = scored or function in _NEUTRAL or isinstance(operation, _POOLS) or has_graph(operation)
    below = _head_before(inputs[0], scored, pooled) if passes and len(inputs) == 1 else None
    return below and (below[0] | reasons, below[1])


def _cut(model: keras.Model, dropped: set[int]) -> keras.Model | None:
    """Returns the largest model, from the same inputs, that uses none of the dropped weights."""
    reach = _upstream(model)
    ends: dict[int, tuple[Any, frozenset[int]]] = {}
    # Once each, so that a model which is called twice stays one.
    cut_nested = functools.cache(lambda nested: _cut(nested, dropped))
    seen = set()
    stack = list(reversed(model.outputs))
    while stack:
        tensor = stack.pop()
        if id(tensor) in seen:
            continue
        seen.add(id(tensor))
        operation, inputs = producer(tensor)
        below = frozenset().union(*(reach[id(each)] for each in inputs))
        if not reach[id(tensor)] & dropped:
            if isinstance(operation, keras.layers.Dropout):  # it belonged to the head
                stack += inputs
            else:
                ends[id(tensor)] = tensor, reach[id(tensor)]
        elif has_graph(operation) and not below & dropped and (inner := cut_nested(operation)):
            output = inner(keras.tree.pack_sequence_as(inner.input, inputs))
            ends[id(tensor)] = output, below | _weight_ids(inner)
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
    return keras.Model(graph_of(model).input, tensors if len(tensors) > 1 else tensors[0], name=model.name)


def _scales_input(graph: keras.Model) -> bool:
    """Tells whether a Functional model scales raw pixels. In doubt it is False, and the user is asked."""
    shape, *others = (tensor.shape for tensor in graph.inputs)
    if others or len(shape) != 4 or shape[-1] != 3:
        return False
    sides = [side or _TRIAL_SIDE for side in shape[1:]]
    greys = np.stack([np.full(sides, level, graph.inputs[0].dtype) for level in _LEVELS])
    reached: list[Any] = []
    try:
        reached += _run(graph, [keras.ops.convert_to_tensor(greys)], reached)
        return bool(reached) and all(map(_expects_raw, reached))
    except Exception:  # a layer that cannot take the trial images, which is no reason not to strip
        return False


def _run(graph: keras.Model, inputs: list[Any], reached: list[Any]) -> list[Any]:
    """Runs a graph up to its weighted layers, and adds their inputs to `reached`.

    Returns:
        Its outputs, or [] if any lies beyond those layers.
    """
    values = dict(zip(map(id, graph.inputs), inputs, strict=True))
    for node in nodes_of(graph):
        if node.is_input or not all(id(tensor) in values for tensor in node.input_tensors):
            continue
        operation = node.operation
        given = [values[id(tensor)] for tensor in node.input_tensors]
        if has_graph(operation):
            outputs = _run(graph_of(operation), given, reached)
        elif getattr(operation, "weights", ()) and not isinstance(operation, keras.layers.Normalization):
            reached += given
            continue
        else:
            args, kwargs = node.arguments.fill_in(values)
            outputs = keras.tree.flatten(operation(*args, **kwargs | inference_arguments(operation)))
        values |= zip(map(id, node.outputs), outputs, strict=False)
    is_whole = all(id(tensor) in values for tensor in graph.outputs)
    return [values[id(tensor)] for tensor in graph.outputs] if is_whole else []


def inference_arguments(operation: Any) -> dict[str, bool]:
    """Returns the arguments that run a layer or an operation as in inference."""
    return {"training": False} if "training" in inspect.signature(operation.call).parameters else {}


def _expects_raw(responses: Any) -> bool:
    black, grey, white = np.float64(responses).reshape(len(_LEVELS), -1)
    varies = black != white  # padding does not
    offset = black[varies]
    slope = (white - black)[varies] / _LEVELS[2]
    # Two levels of slack, for half precision.
    if not varies.any() or not np.allclose((grey[varies] - offset) / slope, _LEVELS[1], rtol=0, atol=2):
        return False
    return bool(np.median(np.abs(slope)) < _MAX_SLOPE or np.median(-offset / slope) > _MIN_CENTRE)
