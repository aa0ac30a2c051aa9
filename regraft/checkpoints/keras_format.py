"""Opens Keras checkpoints, and reads those that hold weights and no architecture."""

import contextlib
import math
import os
import re
import tempfile
from typing import Any

import h5py
import keras

from regraft import storage
from regraft.checkpoints import applications, file_types, keras_loading
from regraft.checkpoints.applications import APPLICATIONS
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.keras_graph import KerasModelReader
from regraft.checkpoints.types import Checkpoint, CheckpointReader, Heads, Tensor, natural_key
from regraft.errors import RegraftError
from regraft.storage import cache

_HEADLESS_ATTRIBUTE = "regraft_headless"
_TOP_DENSE = re.compile(r"_?layers/dense(_\d+)?/")


def open_keras(checkpoint: Checkpoint) -> CheckpointReader:
    """Opens a Keras checkpoint: as a whole model, if its architecture is stored, given or recognised."""
    path = checkpoint.path
    if not checkpoint.files:
        return KerasModelReader(keras_loading.pretrained_application(path), path)
    if keras_loading.has_architecture(path):
        return KerasModelReader(keras_loading.load_model(path))
    architecture = cache.local_file(os.path.expanduser(checkpoint.architecture))
    reader = KerasWeightsReader(path)
    stem = re.sub(r"(\.weights)?\.\w+$", "", path)
    json_path = f"{stem}.json"
    if not architecture and os.path.isfile(json_path) and b'"class_name"' in storage.read_bytes(json_path):
        architecture = json_path
    if os.path.isfile(architecture):
        load = keras_loading.load_model if file_types.kind_of(architecture) else keras_loading.from_json
        if reader.load_into(model := load(os.path.abspath(architecture))):
            return KerasModelReader(model)
    elif architecture and not applications.named(architecture):
        raise RegraftError(
            f"--architecture {architecture} is neither a file nor a name in keras.applications.\n"
            "Name a Keras model, or a file with the text of model.to_json()."
        )
    else:
        classes = reader.heads(reader.weights).classes
        for name in [applications.named(architecture)] if architecture else reader.candidate_applications():
            size = APPLICATIONS[name].size
            top = {"classes": classes} if classes else {"include_top": False}
            model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), **top)
            if reader.load_into(model):
                return KerasModelReader(model, name)
    if architecture:
        raise RegraftError(
            f"The weights in {path} do not fit {architecture}. Name the model that saved them."
        )
    return reader


class KerasWeightsReader:
    """Reads weights with no architecture. It writes weights too, for the user's model without its head."""

    def __init__(self, path: str) -> None:
        self._path = path
        with h5py.File(path) as file:
            self._legacy, self._stripped = "layer_names" in file.attrs, _HEADLESS_ATTRIBUTE in file.attrs
            datasets: list[Any] = []
            file.visititems(lambda _, item: datasets.append(item) if isinstance(item, h5py.Dataset) else None)
            if self._legacy:
                order = {_text(name): index for index, name in enumerate(file.attrs["layer_names"])}
                tensors = [Tensor(item.name[1:], item.shape) for item in datasets]
                self.tensors = sorted(tensors, key=lambda t: order.get(t.name.partition("/")[0], -1))
            else:
                # Only layers of one class are numbered, so the outermost Dense ones are taken to come last.
                self.tensors = sorted(
                    map(self._describe, datasets),
                    key=lambda t: (bool(_TOP_DENSE.match(t.name)), natural_key(t.path)),
                )
        self.weights = [tensor for tensor in self.tensors if not tensor.name.startswith("optimizer")]

    @staticmethod
    def _describe(dataset: Any) -> Tensor:
        layer, _, index = dataset.name[1:].rpartition("/vars/")
        first = dataset.parent.get("0")
        is_linear = first is not None and len(first.shape) > 1 and index in ("0", "1")
        part = ("kernel", "bias")[int(index)] if is_linear else index
        label = f"{_text(dataset.parent.attrs.get('name', layer))}/{part}"
        return Tensor(dataset.name[1:], dataset.shape, f"{layer}/{part}", label)

    def heads(self, weights: list[Tensor]) -> Heads:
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

    def load_into(self, model: keras.Model) -> bool:
        """Loads the weights. Returns False unless the model takes all of them, and needs no others."""
        if sorted(tuple(v.shape) for v in model.weights) != sorted(t.shape for t in self.weights):
            return False
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(ValueError):
            os.symlink(self._path, plain := f"{scratch}/{self._file()}")
            model.load_weights(plain)
            return True
        return False

    def _file(self) -> str:
        return "backbone.h5" if self._legacy else "backbone.weights.h5"

    def write(self, kept: dict[str, str], folder: str) -> str:
        dropped = {tensor.name for tensor in self.tensors} - kept.keys()
        with h5py.File(self._path) as source, h5py.File(f"{folder}/{self._file()}", "w") as target:
            _copy(source, target, {f"/{name}" for name in dropped})
            target.attrs[_HEADLESS_ATTRIBUTE] = True
            if self._legacy:
                target.attrs["layer_names"] = [n for n in source.attrs["layer_names"] if _text(n) in target]
        return self._file()


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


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
