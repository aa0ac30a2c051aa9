"""Reads and writes safetensors files as NumPy arrays."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors.numpy

from regraft import storage
from regraft.checkpoints import locate
from regraft.checkpoints.heads import find_heads
from regraft.checkpoints.types import Checkpoint, CheckpointReader, Heads, StoredTensor
from regraft.errors import RegraftError

_LABEL_KEYS = ("id2label", "label2id", "num_labels", "label_names", "label_descriptions")


@contextlib.contextmanager
def _open(path: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="np") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise RegraftError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def read_names(paths: Sequence[str]) -> Iterator[str]:
    """Yields the tensors' names, without reading their values."""
    for path in paths:
        with _open(path) as file:
            yield from file.keys()


def read_tensors(paths: Sequence[str], skip: str = "(?!)") -> dict[str, np.ndarray]:
    """Reads all but the tensors whose names begin with the pattern `skip`."""
    tensors: dict[str, np.ndarray] = {}
    for path in paths:
        with _open(path) as file:
            try:
                tensors |= {
                    name: file.get_tensor(name) for name in list(file.keys()) if not re.match(skip, name)
                }
            except (AttributeError, TypeError):
                raise RegraftError(f"{path} has floats under 16 bits. Use the unquantised model.") from None
    return tensors


class SafetensorsReader(CheckpointReader):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._files = checkpoint.files
        self._config = locate.read_json(locate.folder_of(checkpoint), locate.CONFIG)
        self.tensors = []
        for path in self._files:
            with _open(path) as file:
                self.tensors += [
                    StoredTensor(n, tuple(file.get_slice(n).get_shape())) for n in list(file.keys())
                ]

    def heads(self, weights: list[StoredTensor]) -> Heads:
        return find_heads(weights, self._config, pytorch=True)

    def write(self, kept: dict[str, str], folder: str) -> str:
        values = read_tensors(self._files)
        tensors = {name: values[source] for name, source in kept.items()}
        # Transformers refuses a file that does not declare PyTorch's tensor layout.
        safetensors.numpy.save_file(tensors, f"{folder}/{locate.WEIGHTS}", metadata={"format": "pt"})
        if self._config:
            config = self._config if tensors.keys() == values.keys() else self._headless_config()
            storage.write_bytes(f"{folder}/{locate.CONFIG}", json.dumps(config, indent=2).encode())
        return ""

    def _headless_config(self) -> dict[str, Any]:
        config = {key: value for key, value in self._config.items() if key not in _LABEL_KEYS}
        if "architecture" in config:
            return config | {"num_classes": 0}
        task = re.compile(r"For[A-Z]\w*|LMHeadModel")
        return config | {"architectures": [task.sub("Model", n) for n in config.get("architectures") or []]}
