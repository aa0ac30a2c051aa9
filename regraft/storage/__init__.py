"""Paths and files: on this machine, in a Cloud Storage bucket, or (to read) on the web.

Every function but `resolve` takes a path that `resolve` has returned.
"""

import contextlib
import fnmatch
import glob as local_glob
import importlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from regraft.errors import RegraftError
from regraft.parallel import T, U, ordered_map
from regraft.storage import local
from regraft.storage.local import locked
from regraft.storage.types import CONNECTIONS, FileInfo, StorageError, TooLargeError

__all__ = ["CONNECTIONS", "FileInfo", "StorageError", "TooLargeError", "locked"]

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")


def resolve(path: str | os.PathLike[str]) -> str:
    """The absolute form of a path as a user typed it."""
    text = os.fspath(path).removeprefix("file://")
    if not text:
        raise RegraftError("A path is empty. Name a file or a folder.")
    if text.startswith("gs:/"):  # pathlib leaves only one of the slashes
        if not (parts := [part for part in text[3:].split("/") if part not in ("", ".")]):
            raise RegraftError(f"{text} names no bucket. Write it like gs://my-bucket/photos.")
        return "gs://" + "/".join(parts)
    if scheme := _SCHEME.match(text):
        if scheme[1].lower() in ("http", "https"):
            return scheme[0].lower() + text[scheme.end() :]
        raise RegraftError(f"{text}: only local paths, gs:// and https:// can be read. Copy it here first.")
    return os.path.abspath(os.path.expanduser(text))


def is_bucket(path: str) -> bool:
    return path.startswith("gs://")


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def is_remote(path: str) -> bool:
    return is_bucket(path) or is_web(path)


def file_name(path: str) -> str:
    return os.path.basename(re.split(r"[?#]", path)[0] if is_web(path) else path)


def _store(path: str) -> Any:
    if not is_remote(path):
        return local
    # Imported on first use: their clients take longer to load than a local count takes to run.
    return importlib.import_module(f"regraft.storage.{'gcs' if is_bucket(path) else 'web'}")


def stat(path: str) -> FileInfo | None:
    """None unless the path is a file."""
    return _store(path).stat(path)


def is_file(path: str) -> bool:
    return stat(path) is not None


def is_folder(path: str) -> bool:
    return not is_web(path) and _store(path).is_folder(path)


def walk(folder: str) -> Iterator[FileInfo]:
    """Every file under a folder, by relative name."""
    return _store(folder).walk(folder)


def names_in(folder: str) -> list[str]:
    """The files directly in a folder. The web has no folders."""
    return [] if is_web(folder) else sorted(_store(folder).names_in(folder))


def glob(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(filter(os.path.isfile, local_glob.glob(pattern, recursive=True)))
    fixed = re.split(r"[*?\[]", pattern)[0]
    if is_web(pattern) or fixed == pattern or fixed.count("/") < 3:
        return []
    folder, wanted = os.path.dirname(fixed), pattern.replace("**/", "*")
    paths = (f"{folder}/{entry.name}" for entry in walk(folder))
    return sorted(
        path
        for path in paths
        if fnmatch.fnmatchcase(path, wanted) and ("**" in pattern or path.count("/") == pattern.count("/"))
    )


def open_read(path: str) -> BinaryIO:
    """A remote file is fetched whole first, so that a retry never reaches the reader."""
    if not is_remote(path):
        return open(path, "rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller closes it)
    download(path, file)
    file.seek(0)
    return file


def download(path: str, file: BinaryIO) -> None:
    _store(path).download(path, file)


def read_bytes(path: str, limit: int | None = None) -> bytes:
    """Raises TooLargeError past `limit` bytes."""
    if not is_remote(path):
        with open(path, "rb") as file:
            if limit is not None and os.fstat(file.fileno()).st_size > limit:
                raise TooLargeError(path, limit)
            return file.read()
    buffer = _Bounded(path, limit)
    download(path, buffer)
    return buffer.getvalue()


class _Bounded(io.BytesIO):
    def __init__(self, path: str, limit: int | None) -> None:
        self._path, self._limit = path, limit

    def write(self, data: Any) -> int:
        if self._limit is not None and self.tell() + len(data) > self._limit:
            raise TooLargeError(self._path, self._limit)
        return super().write(data)


def read_part(path: str, start: int, size: int) -> bytes:
    """At most `size` bytes."""
    return _store(path).read_part(path, start, size)


def refuse_unwritable(path: str) -> None:
    if is_web(path):
        raise RegraftError(f"{path} cannot be written to. Name a local folder or one under gs://.")


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    """Opens a file that appears under its name only once it is whole."""
    refuse_unwritable(path)
    with _store(path).open_write(path) as file:
        yield file


def write_bytes(path: str, data: bytes) -> None:
    with open_write(path) as file:
        file.write(data)


def create(path: str, data: bytes) -> bool:
    """Writes a file unless it exists. Of several who try at once, with different data, one succeeds."""
    refuse_unwritable(path)
    return _store(path).create(path, data)


def move_in(finished: str, path: str) -> None:
    """Puts a finished file in place, in one step. It is a local one, or in the same bucket."""
    _store(path).move_in(finished, path)


def copy(source: str, path: str) -> None:
    with open_read(source) as original, open_write(path) as file:
        shutil.copyfileobj(original, file, 1 << 20)


def each(function: Callable[[T], U], items: Iterable[T], folder: str) -> list[U]:
    """Small jobs on a folder's files: many at once if it is remote."""
    return list(ordered_map(function, items, CONNECTIONS) if is_remote(folder) else map(function, items))


def remove_folder(folder: str) -> None:
    """Only for Regraft's own scratch folders."""
    if is_remote(folder):
        each(remove, [f"{folder}/{entry.name}" for entry in walk(folder)], folder)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _store(path).remove(path)
