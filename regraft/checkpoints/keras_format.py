"""Opens Keras models and weights, those saved by Keras 2 included, and never runs code stored in them."""

import contextlib
import json
import math
import os
import re
import shutil
import tempfile
from typing import Any

import h5py
import keras

from regraft.checkpoints import applications, file_types, keras_config, keras_internals, locate
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.keras_config import StoredModel, text_of
from regraft.checkpoints.keras_graph import KerasModelReader
from regraft.checkpoints.types import Checkpoint, CheckpointReader, Heads, StoredTensor, natural_key
from regraft.errors import RegraftError
from regraft.storage import cache

_HEADLESS_ATTRIBUTE = "regraft_headless"
_TOP_DENSE = re.compile(r"_?layers/dense(_\d+)?/")


def open_keras(checkpoint: Checkpoint) -> CheckpointReader:
    """Opens a Keras checkpoint: as a whole model, if its architecture is stored, given or recognised."""
    path = checkpoint.path
    if not checkpoint.files:
        return KerasModelReader(_load_application(path), path)
    if _has_architecture(path):
        return _open_model(path)
    architecture = cache.local_file(os.path.expanduser(checkpoint.architecture))
    reader = KerasWeightsReader(path)
    json_path = re.sub(r"(\.weights)?\.\w+$", "", path) + ".json"
    with contextlib.suppress(RegraftError):  # a file of that name may hold anything, such as the labels
        if not architecture and "class_name" in locate.read_json(*os.path.split(json_path)):
            architecture = json_path
    if os.path.isfile(architecture):
        return _open_model(os.path.abspath(architecture), reader)
    if architecture and not applications.named(architecture):
        raise RegraftError(
            f"--architecture {architecture} is neither a file nor a name in keras.applications.\n"
            "Name a Keras model, or a file with the text of model.to_json()."
        )
    classes = reader.heads(reader.weights).classes
    for name in [applications.named(architecture)] if architecture else reader.candidate_applications():
        size = APPLICATIONS[name].size
        top = {"classes": classes} if classes else {"include_top": False}
        model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), **top)
        if reader.load_into(model):
            return KerasModelReader(model, name)
    if architecture:
        raise _misfit(path, architecture)
    return reader


def _has_architecture(path: str) -> bool:
    if file_types.kind_of(path) != "hdf5":
        return True
    try:
        with h5py.File(path) as file:
            return "model_config" in file.attrs
    except OSError as error:
        raise RegraftError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def _misfit(weights: str, architecture: str) -> RegraftError:
    return RegraftError(
        f"The weights in {weights} do not fit {architecture}. Name the model that saved them."
    )


def _open_model(path: str, weights: "KerasWeightsReader | None" = None) -> KerasModelReader:
    """Opens a stored model with the Keras that saved it: with its own weights, or with those given."""
    try:
        stored = keras_config.read(path)
    except Exception as error:  # each container has its own kinds
        raise keras_config.load_error(path, error) from error
    if not stored.from_keras_2:
        return _open_in_keras_3(stored, weights)
    from regraft.checkpoints import keras2_format

    reader = keras2_format.load(stored, weights.path if weights else path)
    if weights and not weights.fits([tensor.shape for tensor in reader.tensors]):
        raise _misfit(weights.path, path)
    return reader


def _open_in_keras_3(stored: StoredModel, weights: "KerasWeightsReader | None") -> KerasModelReader:
    try:
        with keras.saving.custom_object_scope(keras_internals.APPLICATION_LAYERS):
            model = _load_model(stored) if file_types.kind_of(stored.path) else _from_json(stored.config)
    except Exception as error:  # Keras raises many kinds
        if code := keras_config.stored_code(stored.config):
            raise keras_config.code_error(stored.path, code) from error
        raise keras_config.load_error(stored.path, error) from error
    if weights and not weights.load_into(model):
        raise _misfit(weights.path, stored.path)
    return KerasModelReader(model)


def _load_model(stored: StoredModel) -> keras.Model:
    # Keras goes by the file's ending, and people name these files freely.
    with tempfile.TemporaryDirectory() as scratch:
        if file_types.kind_of(stored.path) == "hdf5":
            plain = shutil.copyfile(stored.path, f"{scratch}/model.h5")
            with h5py.File(plain, "r+") as file:
                file.attrs["model_config"] = json.dumps(keras_config.for_keras_3(stored.config))
        else:
            os.symlink(stored.path, plain := f"{scratch}/model.keras")
        return keras.saving.load_model(plain, compile=False, safe_mode=True)


def _from_json(stored: dict[str, Any]) -> keras.Model:
    """Builds an untrained model from the content of `model.to_json()`."""
    config = keras_config.for_keras_3(stored)
    if "module" in config:
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    return keras_internals.model_from_legacy_config(config)


def _load_application(name: str) -> keras.Model:
    size = APPLICATIONS[name].size
    try:
        return getattr(keras.applications, name)(include_top=False, input_shape=(size, size, 3))
    except Exception as error:  # a failed download is a plain Exception
        raise RegraftError(
            f"Keras could not get the ImageNet weights of {name}: {keras_config.cause(error)}\n"
            "Connect to the network, or download that file elsewhere and put it in ~/.keras/models."
        ) from error


class KerasWeightsReader(CheckpointReader):
    """Reads weights with no architecture. It writes weights too, for the user's model without its head."""

    def __init__(self, path: str) -> None:
        self.path = path
        with h5py.File(path) as file:
            self._legacy = "layer_names" in file.attrs
            self._stripped = _HEADLESS_ATTRIBUTE in file.attrs
            datasets: list[Any] = []
            file.visititems(lambda _, item: datasets.append(item) if isinstance(item, h5py.Dataset) else None)
            if self._legacy:
                order = {text_of(name): index for index, name in enumerate(file.attrs["layer_names"])}
                tensors = [StoredTensor(item.name[1:], item.shape) for item in datasets]
                self.tensors = sorted(tensors, key=lambda t: order.get(t.name.partition("/")[0], -1))
            else:
                # Only layers of one class are numbered, so the outermost Dense ones are taken to come last.
                self.tensors = list(map(self._describe, datasets))
                self.tensors.sort(key=lambda t: (bool(_TOP_DENSE.match(t.name)), natural_key(t.path)))
        self.weights = [tensor for tensor in self.tensors if not tensor.name.startswith("optimizer")]

    @staticmethod
    def _describe(dataset: Any) -> StoredTensor:
        layer, _, index = dataset.name[1:].rpartition("/vars/")
        first = dataset.parent.get("0")
        is_linear = first is not None and len(first.shape) > 1 and index in ("0", "1")
        part = ("kernel", "bias")[int(index)] if is_linear else index
        label = f"{text_of(dataset.parent.attrs.get('name', layer))}/{part}"
        return StoredTensor(dataset.name[1:], dataset.shape, f"{layer}/{part}", label)

    def heads(self, weights: list[StoredTensor]) -> Heads:
        # A norm of the last Dense layer's width may follow it, and then that is not the last layer.
        widths = {t.shape for t in weights if re.match(r"_?layers/\w+_normalization", t.name)}
        ends_dense = bool(weights) and bool(_TOP_DENSE.match(weights[-1].name))
        in_order = bool(weights) and (self._legacy or (ends_dense and weights[-1].shape[-1:] not in widths))
        return Heads() if self._stripped else find_heads(weights, in_order=in_order)

    def candidate_applications(self) -> list[str]:
        sizes = [math.prod(tensor.shape) for tensor in self.weights if len(tensor.shape) == 4]
        # MobileNets end in up to two more convolutions, which the backbone's count leaves out.
        flat = [0, *(math.prod(t.shape) for t in self.weights if t.shape[:2] == (1, 1))]
        totals = {sum(sizes) - first - second for first in flat for second in flat}
        return [name for name, application in APPLICATIONS.items() if application.kernel_values in totals]

    def fits(self, shapes: list[tuple[int, ...]]) -> bool:
        return sorted(shapes) == sorted(tensor.shape for tensor in self.weights)

    def load_into(self, model: keras.Model) -> bool:
        """Loads the weights. Returns False unless the model takes all of them, and needs no others."""
        if not self.fits([tuple(variable.shape) for variable in model.weights]):
            return False
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(ValueError):
            os.symlink(self.path, plain := f"{scratch}/{self._file()}")
            model.load_weights(plain)
            return True
        return False

    def _file(self) -> str:
        return "backbone.h5" if self._legacy else "backbone.weights.h5"

    def write(self, kept: dict[str, str], folder: str) -> str:
        dropped = {tensor.name for tensor in self.tensors} - kept.keys()
        with h5py.File(self.path) as source, h5py.File(f"{folder}/{self._file()}", "w") as target:
            _copy(source, target, {f"/{name}" for name in dropped})
            target.attrs[_HEADLESS_ATTRIBUTE] = True
            if self._legacy:
                target.attrs["layer_names"] = [n for n in source.attrs["layer_names"] if text_of(n) in target]
        return self._file()


def _copy(source: Any, target: Any, dropped: set[str]) -> bool:
    """Copies a group. Returns False if it held tensors and has lost them all."""
    target.attrs.update(source.attrs)
    for name, item in source.items():
        if isinstance(item, h5py.Group):
            if not _copy(item, target.create_group(name), dropped):
                del target[name]
        elif item.name not in dropped:
            target[name] = item[()]
    return bool(len(target)) or not len(source)
