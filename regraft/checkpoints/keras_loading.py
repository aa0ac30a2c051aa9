"""Opens Keras models, those saved by Keras 2 included, and never runs code stored in them."""

import json
import os
import re
import shutil
import tempfile
from typing import Any

import h5py
import keras

from regraft.checkpoints import file_types
from regraft.checkpoints.applications import APPLICATIONS
from regraft.errors import RegraftError

# Arguments that Keras 2 stored and never used, and that Keras 3 refuses.
_UNUSED = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_OBSOLETE_ARGUMENTS = {"DepthwiseConv2D": _UNUSED, "SeparableConv2D": _UNUSED, "Conv2DTranspose": ("groups",)}


def has_architecture(path: str) -> bool:
    if file_types.kind_of(path) != "hdf5":
        return True
    try:
        with h5py.File(path) as file:
            return "model_config" in file.attrs
    except OSError as error:
        raise RegraftError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def load_model(path: str) -> keras.Model:
    # Keras goes by the file's ending, and people name these files freely.
    with tempfile.TemporaryDirectory() as scratch:
        if file_types.kind_of(path) == "hdf5":
            plain = shutil.copyfile(path, f"{scratch}/model.h5")
            with h5py.File(plain, "r+") as file:
                file.attrs["model_config"] = json.dumps(_to_keras3(json.loads(file.attrs["model_config"])))
        else:
            os.symlink(path, plain := f"{scratch}/model.keras")
        try:
            return keras.saving.load_model(plain, compile=False, safe_mode=True)
        except Exception as error:  # Keras raises many kinds, each wrapped around the layer's whole config
            raise _load_error(path, error) from error


def from_json(path: str) -> keras.Model:
    """Builds an untrained model from the text of `model.to_json()`."""
    try:
        with open(path, "rb") as file:
            config = _to_keras3(json.load(file))
        if "module" in config:
            return keras.saving.deserialize_keras_object(config, safe_mode=True)
        from keras.src.legacy.saving import saving_options, saving_utils
        from keras.src.saving.serialization_lib import SafeModeScope

        with saving_options.keras_option_scope(use_legacy_config=True), SafeModeScope(True):
            return saving_utils.model_from_config(config)
    except Exception as error:
        raise _load_error(path, error) from error


def pretrained_application(name: str) -> keras.Model:
    size = APPLICATIONS[name].size
    try:
        return getattr(keras.applications, name)(include_top=False, input_shape=(size, size, 3))
    except Exception as error:  # a failed download is a plain Exception
        raise RegraftError(
            f"Keras could not get the ImageNet weights of {name}: {_cause(error)}\n"
            "Connect to the network, or download that file elsewhere and put it in ~/.keras/models."
        ) from error


def _to_keras3(node: Any, in_names: bool = False) -> Any:
    """Removes what Keras 3 refuses in a Keras 2 config: obsolete arguments, and "/" in layers' names."""
    if isinstance(node, list):
        return [_to_keras3(item, in_names) for item in node]
    if not isinstance(node, dict):
        return node.replace("/", "_") if in_names and isinstance(node, str) else node
    naming = ("name", "inbound_nodes", "input_layers", "output_layers")
    node = {key: _to_keras3(value, in_names or key in naming) for key, value in node.items()}
    for argument in _OBSOLETE_ARGUMENTS.get(str(node.get("class_name")), ()):
        node["config"].pop(argument, None)
    return node


def _cause(error: BaseException) -> str:
    text = str(error).rpartition("Exception encountered: ")[2]
    return re.split(r"\n| Make sure| Please ensure| Full object| This carries", text.strip())[0][:300]


def _load_error(path: str, error: Exception) -> RegraftError:
    return RegraftError(
        f"Keras cannot load {path}: {_cause(error)}\n"
        "If it is whole, save it again as .keras from stock layers: Lambda and custom layers are not run."
    )
