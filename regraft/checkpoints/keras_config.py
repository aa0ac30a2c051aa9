"""Reads a Keras model's config as plain data: who wrote it, what it names, and what Keras 3 cannot take."""

import json
import re
import zipfile
from dataclasses import dataclass
from typing import Any

import h5py
import keras

from regraft.checkpoints import file_types
from regraft.checkpoints.keras_internals import APPLICATION_LAYERS, OPERATION_MODULES
from regraft.checkpoints.types import keras_objects
from regraft.errors import RegraftError

_MODELS = ("Functional", "Model", "Sequential")
# Arguments that Keras 2 stored and never used, and that Keras 3 refuses.
_UNUSED = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_OBSOLETE_ARGUMENTS = {"DepthwiseConv2D": _UNUSED, "SeparableConv2D": _UNUSED, "Conv2DTranspose": ("groups",)}
_ELLIPSIS = {"class_name": "__ellipsis__", "config": {}}
_WHOLE_AXIS = {"class_name": "__slice__", "config": {"start": None, "stop": None, "step": None}}


@dataclass(frozen=True)
class StoredModel:
    path: str
    config: dict[str, Any]
    from_keras_2: bool


def read(path: str) -> StoredModel:
    """Reads the config in an .h5, a .keras, or a file with the text of `model.to_json()`."""
    kind = file_types.kind_of(path)
    if kind == "hdf5":
        with h5py.File(path) as file:
            config = json.loads(file.attrs["model_config"])
            version = file.attrs.get("keras_version", "")
    elif kind:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            has_metadata = "metadata.json" in archive.namelist()
            version = json.loads(archive.read("metadata.json")).get("keras_version") if has_metadata else ""
    else:
        with open(path, "rb") as text:
            config = json.load(text)
        version = config.get("keras_version")
    return StoredModel(path, config, text_of(version).startswith("2."))


def text_of(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def for_keras_3(node: Any, in_names: bool = False) -> Any:
    """Mends an .h5's config: obsolete arguments, "/" in layers' names, and operations without a module."""
    if isinstance(node, list):
        return [for_keras_3(item, in_names) for item in node]
    if not isinstance(node, dict):
        return node.replace("/", "_") if in_names and isinstance(node, str) else node
    naming = ("name", "inbound_nodes", "input_layers", "output_layers")
    node = {key: for_keras_3(value, in_names or key in naming) for key, value in node.items()}
    for argument in _OBSOLETE_ARGUMENTS.get(str(node.get("class_name")), ()):
        node["config"].pop(argument, None)
    if _is_operation(node):
        node.setdefault("module", OPERATION_MODULES[node["class_name"]])
        if node["class_name"] == "GetItem":
            for call in node["inbound_nodes"]:
                call["args"] = _without_ellipsis(*call["args"])
    return node


def _without_ellipsis(tensor: dict[str, Any], key: Any) -> list[Any]:
    """Spells x[..., 0] as x[:, :, :, 0]. Keras writes an ellipsis into an .h5, but cannot read it back."""
    if isinstance(key, list) and _ELLIPSIS in key:
        at = key.index(_ELLIPSIS)
        named = sum(part is not None for part in key) - 1
        key = [*key[:at], *[_WHOLE_AXIS] * (len(tensor["config"]["shape"]) - named), *key[at + 1 :]]
    return [tensor, key]


def _is_operation(node: dict[str, Any]) -> bool:
    """Tells an operation of Keras 3 from the layer of the same name, such as Subtract."""
    calls = node.get("inbound_nodes")
    is_keras_3 = bool(calls) and isinstance(calls, list) and "args" in calls[0]
    return is_keras_3 and node.get("class_name") in OPERATION_MODULES and "trainable" not in node["config"]


def stored_code(config: dict[str, Any]) -> str:
    """Describes the first layer or function that is the user's own code. Returns "" if there is none."""
    # Losses and metrics are never loaded.
    for node in keras_objects({key: value for key, value in config.items() if key != "compile_config"}):
        kind = str(node["class_name"])
        inner = node.get("config")
        module = node.get("module")
        if module:
            is_own = not str(module).startswith(("keras", "builtins"))
        else:
            is_layer = isinstance(inner, dict) and "trainable" in inner
            is_own = is_layer and not (hasattr(keras.layers, kind) or kind in (*_MODELS, *APPLICATION_LAYERS))
        if is_own or kind == "Lambda":
            return describe(node)
    return ""


def describe(node: dict[str, Any]) -> str:
    kind = node["class_name"]
    inner = node.get("config")
    name = inner.get("name") if isinstance(inner, dict) else inner
    return ("the Lambda layer" if kind == "Lambda" else f"the custom {kind}") + (f' "{name}"' if name else "")


def code_error(path: str, code: str) -> RegraftError:
    return RegraftError(
        f"{path} holds {code}: Lambda and custom layers are not run, as they could do anything.\n"
        "Save it again from stock layers. To scale pixels, use Rescaling, or call preprocess_input directly."
    )


def load_error(path: str, error: Exception) -> RegraftError:
    return RegraftError(
        f"Keras cannot load {path}: {cause(error)}\n"
        "If it is cut short, copy it again. Otherwise load it where it was trained, and save it again."
    )


def cause(error: BaseException) -> str:
    """Returns the gist of an error from Keras, which wraps it in the layer's whole config."""
    text = str(error).rpartition("Exception encountered: ")[2]
    return re.split(r"\n| Make sure| Please ensure| Full object| This carries", text.strip())[0][:300]
