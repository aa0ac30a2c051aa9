"""Paths and files: on this machine, in a bucket (Cloud Storage or S3), or (to read) on the web.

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
from regraft.spool import Spool
from regraft.storage import local, urls
from regraft.storage.local import locked
from regraft.storage.types import CONNECTIONS, FileInfo, StorageError, TooLargeError

__all__ = ["CONNECTIONS", "FileInfo", "StorageError", "TooLargeError", "locked"]

# Imported on first use: their clients take longer to load than a local count takes to run.
_BACKENDS = {
    "gs": "regraft.storage.gcs",
    "s3": "regraft.storage.s3",
    "http": "regraft.storage.web",
    "https": "regraft.storage.web",
}
_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")


def resolve(path: str | os.PathLike[str]) -> str:
    """Returns the absolute, normalized form of a path that a user gave, or a URL's public name."""
    text = urls.remember(os.fspath(path).removeprefix("file://"))
    if not text:
        raise RegraftError("A path is empty. Name a file or a folder.")
    if text.startswith(("gs:/", "s3:/")):  # pathlib leaves only one of the slashes
        if not (parts := [part for part in text[3:].split("/") if part not in ("", ".")]):
            raise RegraftError(f"{text} names no bucket. Write it like {text[:2]}://my-bucket/photos.")
        return f"{text[:2]}://" + "/".join(parts)
    if scheme := _SCHEME.match(text):
        if scheme[1].lower() in ("http", "https"):
            return text
        if scheme[1].lower() in ("minio", "s3a", "s3n"):
            raise RegraftError(
                f"{text}: write it as s3://{text[scheme.end() :]}, with the store's address in "
                "AWS_ENDPOINT_URL."
            )
        raise RegraftError(
            f"{text}: only local paths, gs://, s3:// and https:// can be read. Copy it here first."
        )
    return os.path.abspath(os.path.expanduser(text))


def is_gcs(path: str) -> bool:
    return path.startswith("gs://")


def is_s3(path: str) -> bool:
    return path.startswith("s3://")


def is_bucket(path: str) -> bool:
    return is_gcs(path) or is_s3(path)


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def is_remote(path: str) -> bool:
    return is_bucket(path) or is_web(path)


def file_name(path: str) -> str:
    """Returns the last part of a path, without a URL's query."""
    return os.path.basename(re.split(r"[?#]", path)[0] if is_web(path) else path)


def _backend(path: str) -> Any:
    return importlib.import_module(_BACKENDS[path.partition("://")[0]]) if is_remote(path) else local


def stat(path: str) -> FileInfo | None:
    """Returns a file's size and version, or None if the path is not a file."""
    return _backend(path).stat(path)


def is_file(path: str) -> bool:
    return stat(path) is not None


def is_folder(path: str) -> bool:
    return not is_web(path) and _backend(path).is_folder(path)


def walk(folder: str) -> Iterator[FileInfo]:
    """Yields every file under a folder, named relative to it."""
    return _backend(folder).walk(folder)


def names_in(folder: str) -> list[str]:
    """Lists the files directly in a folder. The web has no folders."""
    return [] if is_web(folder) else sorted(_backend(folder).names_in(folder))


def glob(pattern: str) -> list[str]:
    """Lists the files that match a pattern, sorted. `**` matches any number of folders."""
    if not is_remote(pattern):
        return sorted(filter(os.path.isfile, local_glob.glob(pattern, recursive=True)))
    prefix = re.split(r"[*?\[]", pattern)[0]
    if is_web(pattern) or prefix == pattern or prefix.count("/") < 3:
        return []
    folder = os.path.dirname(prefix)
    flattened = pattern.replace("**/", "*")
    paths = (f"{folder}/{entry.name}" for entry in walk(folder))
    matching = (path for path in paths if fnmatch.fnmatchcase(path, flattened))
    return sorted(path for path in matching if "**" in pattern or path.count("/") == pattern.count("/"))


def open_read(path: str) -> BinaryIO:
    """Opens a file. A remote one is downloaded first, so that the reader never sees a retry."""
    if not is_remote(path):
        return open(path, "rb")
    file = tempfile.TemporaryFile()  # noqa: SIM115  (the caller closes it)
    download(path, file)
    file.seek(0)
    return file


@contextlib.contextmanager
def local_copy(path: str, limit: int | None = None) -> Iterator[str]:
    """Yields a local path as it is, or that of a download that is removed afterwards."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/download", "w+b") as file:
            download(path, file, limit)
        yield file.name


def download(path: str, file: BinaryIO, limit: int | None = None) -> None:
    """Writes a remote file's content to an open file. Raises TooLargeError past `limit` bytes."""
    _backend(path).download(path, file if limit is None else _Limited(file, path, limit))


def read_bytes(path: str, limit: int | None = None) -> bytes:
    """Reads a whole file. Raises TooLargeError if it has over `limit` bytes."""
    if not is_remote(path):
        with open(path, "rb") as file:
            if limit is not None and os.fstat(file.fileno()).st_size > limit:
                raise TooLargeError(path, limit)
            return file.read()
    download(path, buffer := io.BytesIO(), limit)
    return buffer.getvalue()


class _Limited:
    """A file that is being downloaded to, and takes only so many bytes."""

    def __init__(self, file: BinaryIO, path: str, limit: int) -> None:
        self._file = file
        self._path = path
        self._limit = limit

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: Any) -> int:
        if self._file.tell() + len(data) > self._limit:
            raise TooLargeError(urls.public_name(self._path), self._limit)
        return self._file.write(data)


def read_part(path: str, start: int, size: int) -> bytes:
    """Reads at most `size` bytes, from the offset `start`."""
    return _backend(path).read_part(path, start, size)


def make_private(folder: str) -> None:
    """Creates a local folder that only its owner can read. A bucket's own permissions rule its folders."""
    if not is_remote(folder):
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o700)


def refuse_unwritable(path: str) -> None:
    if is_web(path):
        raise RegraftError(f"{path} cannot be written to. Name a local folder, or one in a bucket.")


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    """Opens a file for an atomic write: it appears under its name only once it is complete."""
    refuse_unwritable(path)
    with tempfile.TemporaryFile() if is_bucket(path) else local.open_write(path) as file:
        yield file
        if is_bucket(path):
            _backend(path).upload(file, path)


def write_bytes(path: str, data: bytes) -> None:
    with open_write(path) as file:
        file.write(data)


def create(path: str, data: bytes) -> bool:
    """Writes a file unless it exists, and returns whether it did.

    Of several concurrent writers with different data, exactly one succeeds.
    """
    refuse_unwritable(path)
    return _backend(path).create(path, data)


def move_in(source: str, path: str) -> None:
    """Moves a file to `path` atomically. The source is a local file, or one in the same bucket."""
    if not is_bucket(path):
        local.move_in(source, path)
        return
    if is_bucket(source):
        _backend(path).copy_within(source, path)
    else:
        with open(source, "rb") as file:
            _backend(path).upload(file, path)
    remove(source)


def copy(source: str, path: str) -> None:
    with open_read(source) as original, open_write(path) as file:
        shutil.copyfileobj(original, file, 1 << 20)


def copy_folder(source: str, folder: str) -> None:
    for entry in walk(source):
        copy(f"{source}/{entry.name}", f"{folder}/{entry.name}")


def map_files(function: Callable[[T], U], items: Iterable[T], folder: str) -> list[U]:
    """Maps a function over items that each touch a file in `folder`, concurrently if it is remote."""
    return list(ordered_map(function, items, CONNECTIONS) if is_remote(folder) else map(function, items))


def remove_folder(folder: str) -> None:
    """Deletes a folder and its content. Only for Regraft's own scratch folders."""
    if is_remote(folder):
        map_files(remove, Spool(f"{folder}/{entry.name}" for entry in walk(folder)), folder)
    else:
        shutil.rmtree(folder, ignore_errors=True)


def remove(path: str) -> None:
    """Deletes a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        _backend(path).remove(path)
