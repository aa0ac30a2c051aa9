"""Loads what Keras 2 saved, with tf-keras.

tf-keras imports any module and calls any function that a config names, so it is given only configs in
which everything is on a list.
"""

import copy
import json
import os
import re
import shutil
import tempfile
import zipfile
from typing import Any

import h5py
import tensorflow as tf
import tf_keras
from tf_keras.src.applications import convnext, inception_resnet_v2

from regraft.checkpoints import file_types, keras2_graph, keras_config
from regraft.checkpoints.keras_graph import KerasModelReader
from regraft.checkpoints.types import keras_objects
from regraft.errors import RegraftError

_APPLICATION_LAYERS = {
    "CustomScaleLayer": inception_resnet_v2.CustomScaleLayer,
    "LayerScale": convnext.LayerScale,
    "StochasticDepth": convnext.StochasticDepth,
}
# Files name these, which tf-keras lacks. Keras 3 has them, so the converted model can be compared.
_ACTIVATIONS = {"relu6": tf.nn.relu6, "leaky_relu": tf.nn.leaky_relu, "silu": tf.nn.silu}
_NAMESPACES = ("layers", "initializers", "regularizers", "constraints")
# Each class that may be built, and the module to take it from, whatever module the file gives.
_CLASSES = {
    **{
        name: f"keras.{namespace}"
        for namespace in _NAMESPACES
        for name, item in vars(getattr(tf_keras, namespace)).items()
        if isinstance(item, type) and name != "Lambda"
    },
    **{name: layer.__module__ for name, layer in _APPLICATION_LAYERS.items()},
    **dict.fromkeys(("Model", "Sequential"), "keras"),
    **dict.fromkeys(("TFOpLambda", "SlicingOpLambda"), "keras.src.layers.core.tf_op_layer"),
    "Functional": "keras.src.engine.functional",
    "TensorFlowOpLayer": "keras.src.engine.base_layer",
}
_VALUES = ("__tuple__", "__ellipsis__", "__slice__", "__numpy__", "__tensor__", "TensorShape")
_STOCK_MODULE = re.compile(r"(tf_|tensorflow\.(python\.)?)?keras(\..+)?")
_WEIGHTS = "model.weights.h5"


def load(stored: keras_config.StoredModel, weights: str) -> KerasModelReader:
    """Builds a stored architecture with the weights in a file, and converts it to Keras 3."""
    try:
        config = _vetted(stored)
        with tf_keras.utils.custom_object_scope(_APPLICATION_LAYERS | _ACTIVATIONS):
            if "module" in config:
                model = tf_keras.saving.deserialize_keras_object(config, safe_mode=True)
            else:
                model = tf_keras.models.model_from_json(json.dumps(config))
        _load_weights(model, weights)
        converted, sources = keras2_graph.convert(model, stored.path)
    except RegraftError:
        raise
    except Exception as error:  # Keras raises many kinds
        raise keras_config.load_error(stored.path, error) from error
    return KerasModelReader(converted, sources=sources)


def _vetted(stored: keras_config.StoredModel) -> dict[str, Any]:
    config = copy.deepcopy(stored.config)
    for node in keras_objects(config):
        kind = node["class_name"]
        inner = node.get("config")
        node.pop("compile_config", None)
        if isinstance(inner, dict) and isinstance(inner.get("dtype"), dict):
            inner["dtype"] = "float32"  # a mixed-precision policy; its weights are float32
        if kind in _VALUES:
            continue
        if kind not in _CLASSES or not _STOCK_MODULE.fullmatch(node.get("module") or "keras"):
            raise keras_config.code_error(stored.path, keras_config.describe(node))
        if (operation := keras2_graph.operation_of(kind, inner)) not in (None, *keras2_graph.OPERATIONS):
            raise RegraftError(
                f"{stored.path} calls TensorFlow's {operation}, which is not among the arithmetic operations "
                "that Regraft runs.\nReplace it with a stock layer, and save the model again."
            )
        if "module" in node:
            node |= {"module": _CLASSES[kind], "registered_name": None}
    return config


def _load_weights(model: Any, path: str) -> None:
    # Keras goes by the file's ending, and people name these files freely.
    with tempfile.TemporaryDirectory() as scratch:
        if file_types.kind_of(path) != "hdf5":
            with zipfile.ZipFile(path) as archive:
                plain = _with_current_paths(archive.extract(_WEIGHTS, scratch))
        elif _has_layer_names(path):
            os.symlink(path, plain := f"{scratch}/model.h5")
        else:
            plain = _with_current_paths(shutil.copyfile(path, f"{scratch}/{_WEIGHTS}"))
        model.load_weights(plain)


def _has_layer_names(path: str) -> bool:
    with h5py.File(path) as file:
        return "layer_names" in file.attrs or "model_weights" in file


def _with_current_paths(path: str) -> str:
    """Moves weights to where tf-keras looks. Keras 2.13 has another name for layers, and Windows uses \\."""
    with h5py.File(path, "r+") as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        for name in names:
            file.move(name, name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"))
    return path
