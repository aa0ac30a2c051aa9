"""Builds keras.applications, and users' own Keras models, at a given size and precision."""

import math
from collections.abc import Iterator
from typing import Any

import keras

from regraft.backbones.vision.base import Backbone
from regraft.backbones.vision.spec import APPLICATION, Architecture
from regraft.errors import RegraftError


def build(architecture: Architecture, precision: str) -> Backbone:
    size = architecture.preprocessing.size
    if architecture.family == APPLICATION:
        builder = getattr(keras.applications, architecture.config["name"])
        model = builder(weights=None, include_top=False, input_shape=(size, size, 3))
    else:
        try:
            config = architecture.config if architecture.fixed_size else _resized(architecture.config, size)
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
        except (ValueError, TypeError) as error:
            raise RegraftError(
                f"This model cannot be built for {size} px. Leave out --image-size and --preset."
            ) from error
    if len(model.outputs) != 1:
        raise RegraftError(
            f"Without its heads, this model has {len(model.outputs)} outputs, and Regraft needs one.\n"
            "Name the other branches' layers with --drop."
        )
    # It may have been saved half frozen, or in another precision. A model does not pass either on reliably.
    for layer in model._flatten_layers():
        layer.trainable = True
        if layer.dtype_policy.name != precision and not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = precision
    weighted = list(_weighted(model))
    edges = [math.floor(len(weighted) * n / architecture.blocks) for n in range(architecture.blocks + 1)]
    return Backbone(model, [], [weighted[edges[n] : edges[n + 1]] for n in range(architecture.blocks)], None)


def _weighted(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _weighted(layer)
        elif layer.weights:
            yield layer


def _resized(config: dict[str, Any], size: int | None) -> dict[str, Any]:
    """The outer model takes `size`; a nested one takes whatever reaches it."""
    layers = []
    for layer in config["config"]["layers"]:
        if "layers" in layer["config"]:
            layer = _resized(layer, None)
        elif layer["class_name"] == "InputLayer" and len(shape := layer["config"]["batch_shape"]) == 4:
            layer = layer | {"config": layer["config"] | {"batch_shape": [None, size, size, shape[3]]}}
        # Without its stored input shape, a layer is built from the one that it is given.
        layers.append({key: value for key, value in layer.items() if key != "build_config"})
    inner = {key: value for key, value in config["config"].items() if key != "build_input_shape"}
    outer = {key: value for key, value in config.items() if key != "build_config"}
    return outer | {"config": inner | {"layers": layers}}
