"""Rebuilds a Keras 2 model in Keras 3, as one graph, and checks each layer's output against the original."""

import inspect
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import ops

from regraft.checkpoints.keras_graph import inference_arguments
from regraft.checkpoints.keras_internals import APPLICATION_LAYERS, producer
from regraft.errors import RegraftError

# For a side that the model leaves open. No stock network needs more.
_TRIAL_SIDE = 96
# As a share of the largest value. A GPU's float32 products are good to about 1e-3.
_TOLERANCE = 5e-3
_RENAMED_LAYERS = {"RandomHeight": "Identity", "RandomWidth": "Identity"}
_RENAMED_ARGUMENTS = {("LeakyReLU", "alpha"): "negative_slope"}


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(
        *(np.asarray(z, "float32") if isinstance(z, list | tuple) else z for z in (x, y))
    )


def _add_bias(value: Any, bias: Any, data_format: str | None = None) -> Any:
    return _binary(ops.add)(value, bias)


def _index(tensor: Any, slice_spec: Any, var: None = None) -> Any:
    parts = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    return tensor[tuple(slice(p["start"], p["stop"], p["step"]) if isinstance(p, dict) else p for p in parts)]


# The TensorFlow functions that a model may call, with TensorFlow's names for their arguments. Those in
# capitals are the raw operations that TensorFlow 2.3 and earlier store.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("math.add", "__operators__.add", "Add", "AddV2"), _binary(ops.add)),
    **dict.fromkeys(("math.subtract", "Sub"), _binary(ops.subtract)),
    **dict.fromkeys(("math.multiply", "Mul"), _binary(ops.multiply)),
    **dict.fromkeys(("math.truediv", "math.divide", "RealDiv"), _binary(ops.true_divide)),
    **dict.fromkeys(("math.negative", "Neg"), ops.negative),
    **dict.fromkeys(("nn.bias_add", "BiasAdd"), _add_bias),
    "__operators__.getitem": _index,
    "cast": lambda x, dtype: ops.cast(x, tf.as_dtype(dtype).name),
    # Taken for what preprocess_input does with them. Any other use fails the comparison.
    "Cast": lambda x: ops.cast(x, "float32"),
    "StridedSlice": lambda x, *_: ops.flip(x, -1),
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "math.reduce_mean": lambda x, axis=None, keepdims=False: ops.mean(x, axis, keepdims),
    "math.sigmoid": ops.sigmoid,
    "nn.relu": ops.relu,
    "nn.relu6": ops.relu6,
    "nn.softmax": lambda x, axis=None: ops.softmax(x, -1 if axis is None else axis),
}


def operation_of(kind: str, config: Any) -> str | None:
    """Returns the TensorFlow function that a layer of this class and config calls, if it is such a layer."""
    if kind == "TensorFlowOpLayer":
        return str(config["node_def"]["op"])
    return str(config["function"]) if kind in ("TFOpLambda", "SlicingOpLambda") else None


@dataclass(frozen=True)
class _Value:
    """A tensor of the new graph, and what Keras 2 computes there for the trial input."""

    symbol: Any
    trial: Any


def convert(model: Any, path: str) -> tuple[keras.Model, dict[str, str]]:
    """Returns the model in Keras 3, and each layer's path through the original's nested models."""
    converter = _Converter(path)
    inputs = tf.nest.map_structure(converter.input, model._nested_inputs)
    outputs = converter.run(model, inputs, "")
    return keras.Model(_symbols(inputs), _symbols(outputs), name=_plain(model.name)), converter.sources


class _Converter:
    def __init__(self, path: str) -> None:
        self._path = path
        self._layers: dict[int, keras.Layer] = {}
        self.sources: dict[str, str] = {}

    def input(self, tensor: Any) -> _Value:
        name = self._name(tensor._keras_history.layer, "")
        shape = tuple(tensor.shape[1:])
        # Raw pixels and scaled ones, as the model may expect either.
        draws = np.random.default_rng(0).random([side or _TRIAL_SIDE for side in shape])
        trial = tf.cast(np.stack([255 * draws, draws]), tensor.dtype)
        return _Value(keras.Input(shape, dtype=tensor.dtype.name, name=name), trial)

    def run(self, model: Any, inputs: Any, scope: str) -> Any:
        if isinstance(model, tf_keras.Sequential):  # which may have no graph
            for layer in model.layers:
                inputs = self._call(layer, (inputs,), {}, scope)
            return inputs
        values = dict(zip(map(id, model.inputs), model._flatten_to_reference_inputs(inputs), strict=True))

        def filled(structure: Any) -> Any:
            return tf.nest.map_structure(lambda item: values.get(id(item), item), structure)

        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in (node for node in model._nodes_by_depth[depth] if not node.is_input):
                outputs = self._call(node.layer, filled(node.call_args), filled(node.call_kwargs), scope)
                values |= zip(map(id, tf.nest.flatten(node.outputs)), tf.nest.flatten(outputs), strict=True)
        return filled(model._nested_outputs)

    def _call(self, layer: Any, args: Any, kwargs: dict[str, Any], scope: str) -> Any:
        if isinstance(layer, tf_keras.Model):
            return self.run(layer, args[0], f"{scope}{_plain(layer.name)}/")
        inferring = {"training": False} if layer._expects_training_arg else {}
        expected = layer(*_trials(args), **inferring | _trials(kwargs))
        kwargs = {key: value for key, value in kwargs.items() if key != "name" and value is not None}
        if operation := operation_of(type(layer).__name__, layer.get_config()):
            if hasattr(layer, "node_def"):
                args = tf.nest.flatten(args)
                for index, constant in sorted(layer.constants.items()):
                    args.insert(index, constant)
            symbols = OPERATIONS[operation](*_symbols(args), **_symbols(kwargs))
            # Keras's own name for it may be that of a layer in the file.
            producer(symbols)[0].name = self._name(layer, scope)
            actual = OPERATIONS[operation](*_trials(args), **_trials(kwargs))
        else:
            symbols, actual = self._call_twin(layer, args, kwargs, scope)
        if not all(map(_agree, tf.nest.flatten(actual), tf.nest.flatten(expected))):
            raise self._error(layer, "gives other results in Keras 3")
        return tf.nest.map_structure(_Value, symbols, expected, check_types=False)

    def _call_twin(self, layer: Any, args: Any, kwargs: dict[str, Any], scope: str) -> tuple[Any, Any]:
        """Calls a layer's Keras 3 counterpart on the new graph's tensors, and on the trial values."""
        if is_new := id(layer) not in self._layers:
            self._layers[id(layer)] = self._twin(layer, self._name(layer, scope))
        twin = self._layers[id(layer)]
        if not inference_arguments(twin):
            kwargs.pop("training", None)
        symbols = twin(*_symbols(args), **_symbols(kwargs))
        if is_new:
            twin.set_weights(layer.get_weights())
            if isinstance(twin, keras.layers.Normalization):
                twin.finalize_state()
            twin.trainable = layer.trainable
        actual = twin(*_trials(args), **inference_arguments(twin) | _trials(kwargs))
        if _has_hard_sigmoid(layer):  # its slope is 1/5 in Keras 2 and 1/6 in Keras 3
            steeper = keras.layers.Rescaling(6 / 5, name=self._name(layer, scope))
            clipped = keras.layers.Activation("hard_sigmoid", name=self._name(layer, scope))
            return clipped(steeper(symbols)), clipped(steeper(actual))
        return symbols, actual

    def _twin(self, layer: Any, name: str) -> keras.Layer:
        kind = type(layer).__name__
        twin_class = APPLICATION_LAYERS.get(kind) or getattr(
            keras.layers, _RENAMED_LAYERS.get(kind, kind), None
        )
        if not twin_class:
            raise self._error(layer, "does not exist in Keras 3")
        stored = json.loads(json.dumps(layer.get_config(), default=lambda value: np.array(value).tolist()))
        config = {_RENAMED_ARGUMENTS.get((kind, key), key): value for key, value in stored.items()}
        if isinstance(config.get("axis"), list) and len(config["axis"]) == 1:
            (config["axis"],) = config["axis"]
        if _has_hard_sigmoid(layer):
            config["activation"] = "linear"
        # If an argument that Keras 3 lacks had any effect, the comparison shows it.
        known = inspect.signature(twin_class.__init__).parameters
        return twin_class.from_config({key: config[key] for key in config if key in known} | {"name": name})

    def _name(self, layer: Any, scope: str) -> str:
        """Takes a layer's own name, unless a layer of another nested model has it."""
        path = scope + _plain(layer.name)
        numbered = (f"{_plain(path)}_{number}" for number in itertools.count(1))
        names = itertools.chain([_plain(layer.name), _plain(path)], numbered)
        self.sources[name := next(name for name in names if name not in self.sources)] = path
        return name

    def _error(self, layer: Any, problem: str) -> RegraftError:
        return RegraftError(
            f'{self._path} is from Keras 2, and its {type(layer).__name__} layer "{layer.name}" {problem}.\n'
            "Replace that layer, and save the model again."
        )


def _plain(name: str) -> str:
    return name.replace("/", "_")


def _has_hard_sigmoid(layer: Any) -> bool:
    return getattr(layer, "activation", None) is tf_keras.activations.hard_sigmoid


def _symbols(structure: Any) -> Any:
    def symbol(item: Any) -> Any:
        return item.symbol if isinstance(item, _Value) else item.numpy() if tf.is_tensor(item) else item

    return tf.nest.map_structure(symbol, structure)


def _trials(structure: Any) -> Any:
    return tf.nest.map_structure(lambda item: item.trial if isinstance(item, _Value) else item, structure)


def _agree(actual: Any, expected: Any) -> bool:
    return actual.shape == expected.shape and all(
        np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * np.abs(theirs).max() + 1e-6)
        for ours, theirs in zip(np.asarray(actual, "float32"), np.asarray(expected, "float32"), strict=True)
    )
