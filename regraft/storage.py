"""Paths and files. Users' data and records are reached through fsspec, and only from here."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import filelock
import fsspec

from regraft.errors import RegraftError


@dataclass(frozen=True, slots=True)
class Entry:
    """A file found under a folder. `version` changes whenever the content may have."""

    name: str
    size: int
    version: str


def resolve(path: str | os.PathLike[str]) -> str:
    """The absolute form of a path as a user typed it."""
    text = os.fspath(path).removeprefix("file://")
    if not text:
        raise RegraftError("A path is empty. Name a file or a folder.")
    scheme, separator, _ = text.partition("://")
    if separator and scheme.isalnum():
        raise RegraftError(f"{text}: only local paths are supported. Copy it to this machine first.")
    return os.path.abspath(os.path.expanduser(text))


def _filesystem(path: str) -> fsspec.AbstractFileSystem:
    # Not url_to_fs, which reads "::" in a file name as a chain of protocols.
    return fsspec.filesystem(fsspec.core.split_protocol(path)[0] or "file")


def open_read(path: str) -> BinaryIO:
    return _filesystem(path).open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_read(path) as file:
        return file.read()


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    """Opens a file that appears under its name only once it is whole."""
    filesystem = _filesystem(path)
    folder, name = os.path.split(path)
    filesystem.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with filesystem.open(partial, "wb") as file:
            yield file
        filesystem.mv(partial, path)
    finally:
        if filesystem.exists(partial):
            filesystem.rm_file(partial)


def write_bytes(path: str, data: bytes) -> None:
    with open_write(path) as file:
        file.write(data)


def walk(folder: str, _above: frozenset[str] = frozenset()) -> Iterator[Entry]:
    """Every file under a folder, by relative name. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: child.name)
    except OSError as error:
        raise RegraftError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    for child in children:
        if child.is_dir():
            for entry in walk(child.path, _above | {real}):
                yield Entry(f"{child.name}/{entry.name}", entry.size, entry.version)
        elif child.is_file():
            stat = child.stat()
            # The change time catches a replacement that keeps the size and the modification time.
            yield Entry(child.name, stat.st_size, f"{stat.st_mtime_ns}-{stat.st_ctime_ns}")
        elif child.is_symlink():
            yield Entry(child.name, 0, "broken link")


@contextlib.contextmanager
def locked(path: str, what: str) -> Iterator[None]:
    """Holds a lock that the system frees if this process is killed."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise RegraftError(f"{what} is in use by another run. Wait for it, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()
