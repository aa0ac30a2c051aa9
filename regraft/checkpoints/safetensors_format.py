"""Reads and writes safetensors files as NumPy arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors.numpy

from regraft import storage
from regraft.errors import RegraftError


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="np") as file:
            yield file
    except safetensors.SafetensorError as error:
        with storage.open_read(path) as raw:
            pointer = raw.read(24).startswith(b"version https://git-lfs")
        if pointer:
            raise RegraftError(f"{path} is a Git LFS pointer, not weights. Run git lfs pull.") from None
        raise RegraftError(f"{path} is damaged or cut short ({error}). Download it again.") from None


def tensor_names(paths: Sequence[str]) -> list[str]:
    """Reads only the headers, which is enough to tell a damaged file."""
    names: list[str] = []
    for path in paths:
        with _opened(path) as file:
            names += file.keys()
    return names


def read_tensors(paths: Sequence[str]) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for path in paths:
        with _opened(path) as file:
            tensors |= {name: file.get_tensor(name) for name in list(file.keys())}
    return tensors


def write_tensors(path: str, tensors: dict[str, np.ndarray]) -> None:
    # Transformers refuses a file without this mark of PyTorch's tensor layout.
    storage.write_bytes(path, safetensors.numpy.save(tensors, metadata={"format": "pt"}))
