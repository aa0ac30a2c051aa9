"""Hashes that identify data, settings and code in cache keys and in a model's provenance."""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import json
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from regraft import storage

_LIBRARIES = (
    "regraft",
    "apache-beam",
    "keras",
    "keras-hub",
    "kfp",
    "numpy",
    "pillow",
    "scikit-learn",
    "tensorflow",
)


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def of_file(path: str) -> str:
    with storage.open_read(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def of_values(*values: object) -> str:
    return of_bytes(json.dumps(values, sort_keys=True).encode())


def of_files(paths: Iterable[str]) -> str:
    return of_values(*map(of_file, paths))


def of_weights(variables: Iterable[Any]) -> str:
    return of_values([of_bytes(variable.numpy().tobytes()) for variable in variables])


def versions() -> dict[str, str]:
    """Returns the versions of Python and of the libraries that can change a result."""
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **libraries}


@functools.cache
def of_code(*folders: str) -> str:
    """Hashes the library's source and its dependencies' versions, which kfp's cache key leaves out.

    Args:
        folders: Folders of the package, like "storage", each hashed at every depth. By default, all of it.

    Raises:
        FileNotFoundError: If a folder is missing or holds no source files.
    """
    root = Path(str(importlib.resources.files("regraft")))
    sources: dict[str, str] = {}
    for folder in folders or (".",):
        if not (paths := list((root / folder).rglob("*.py"))):
            raise FileNotFoundError(f"{root / folder} holds no source files")
        sources |= {str(path.relative_to(root)): of_bytes(path.read_bytes()) for path in paths}
    return of_values(sources, versions())
