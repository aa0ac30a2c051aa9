"""Tells whether a Keras model scales raw pixels itself, by running what comes before its first weights."""

import inspect
from typing import Any

import keras
import numpy as np

from regraft.checkpoints.keras_internals import graph_of, has_graph, nodes_of

_LEVELS = (0, 100, 255)
_TRIAL_SIDE = 32
# Raw pixels are either shrunk, or centred on a value that no scaled pixel reaches.
_MAX_SLOPE, _MIN_CENTRE = 0.05, 5


def scales_input(graph: keras.Model) -> bool:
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
    offset, slope = black[varies], (white - black)[varies] / _LEVELS[2]
    # Two levels of slack, for half precision.
    if not varies.any() or not np.allclose((grey[varies] - offset) / slope, _LEVELS[1], rtol=0, atol=2):
        return False
    return bool(np.median(np.abs(slope)) < _MAX_SLOPE or np.median(-offset / slope) > _MIN_CENTRE)
