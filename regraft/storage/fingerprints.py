"""Hashes that identify data, settings and code in cache keys and in a model's provenance."""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import json
import platform
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.parallel import batched

# Those that can change what a step writes. tests/test_fingerprints.py says why each other one is left out.
_LIBRARIES = (
    *("regraft", "apache-beam", "h5py", "isal", "jinja2", "keras", "keras-hub", "kfp", "matplotlib"),
    *("ml-dtypes", "numpy", "openpyxl", "pi-heif", "pillow", "protobuf", "pyarrow", "pydantic"),
    *("chardet", "safetensors", "scipy", "tensorflow", "tf-keras", "tokenizers"),
)
# Code, and the templates of reports.
_SOURCE_SUFFIXES = (".py", ".html", ".js")


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def of_file(path: str) -> str:
    with storage.open_read(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def of_values(*values: object) -> str:
    return of_bytes(json.dumps(values, sort_keys=True).encode())


def of_long_value(value: Iterator[object] | Mapping[str, Iterator[object]], after: str = "") -> str:
    """Hashes a list, or a dictionary of lists, an item at a time and as `of_values` would.

    `after` is a value that comes before it.
    """
    digest = hashlib.sha256(f"[{json.dumps(after)}, ".encode() if after else b"[")
    for text in _json_of(value):
        digest.update(text.encode())
    digest.update(b"]")
    return digest.hexdigest()


def _json_of(value: Iterator[object] | Mapping[str, Iterator[object]]) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield "{"
        for index, key in enumerate(sorted(value)):
            yield f"{', ' if index else ''}{json.dumps(key)}: "
            yield from _json_of(value[key])
        yield "}"
    else:
        yield "["
        for index, batch in enumerate(batched(value, 4096)):
            yield f"{', ' if index else ''}{json.dumps(batch, sort_keys=True)[1:-1]}"
        yield "]"


def of_files(paths: Iterable[str]) -> str:
    return of_values(*map(of_file, paths))


def of_weights(variables: Iterable[Any]) -> str:
    return of_values([of_bytes(variable.numpy().tobytes()) for variable in variables])


def versions() -> dict[str, str]:
    """Returns the versions of Python and of the libraries that can change a result."""
    return {"python": platform.python_version(), **{name: _version_of(name) for name in _LIBRARIES}}


@functools.cache
def _version_of(library: str) -> str:
    """Reads the version without importing the library. A slim image may lack one that its task never uses."""
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


@functools.cache
def of_code(*folders: str) -> str:
    """Hashes the library's source and its dependencies' versions, which kfp's cache key leaves out."""
    return of_values(of_sources(*folders), versions())


@functools.cache
def of_sources(*folders: str) -> str:
    """Hashes the library's source.

    Args:
        folders: Folders of the package, like "storage", each hashed at every depth. By default, all of it.

    Raises:
        FileNotFoundError: If a folder is missing or holds no source files.
    """
    root = Path(str(importlib.resources.files("regraft")))
    sources: dict[str, str] = {}
    for folder in folders or (".",):
        if not (paths := [path for path in (root / folder).rglob("*") if path.suffix in _SOURCE_SUFFIXES]):
            raise FileNotFoundError(f"{root / folder} holds no source files")
        sources |= {str(path.relative_to(root)): of_bytes(path.read_bytes()) for path in paths}
    return of_values(sources)
