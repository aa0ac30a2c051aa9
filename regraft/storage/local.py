"""Files on this machine."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

from regraft.errors import RegraftError, naming_full_disk
from regraft.storage.types import FileInfo

# Errors about the file itself. Any other means that the disk or the mount failed.
NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)

is_folder = os.path.isdir
remove = os.remove


def _file_info(name: str, status: os.stat_result) -> FileInfo:
    # The change time catches a replacement that keeps the size and the modification time.
    return FileInfo(name, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")


def stat(path: str) -> FileInfo | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in NO_SUCH_FILE:
            raise
        return None
    return _file_info(os.path.basename(path), status) if S_ISREG(status.st_mode) else None


def names_in(folder: str) -> list[str]:
    return [child.name for child in os.scandir(folder) if not child.is_dir()] if is_folder(folder) else []


def walk(folder: str, _parents: frozenset[str] = frozenset()) -> Iterator[FileInfo]:
    """Yields every file under a folder. Symbolic links are followed, except in cycles."""
    real = os.path.realpath(folder)
    if real in _parents:
        return
    try:
        names = sorted(os.listdir(folder))  # the names alone, as one folder may hold millions
    except OSError as error:
        raise RegraftError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    for name in names:
        try:
            status = os.stat(path := os.path.join(folder, name))
        except OSError as error:
            if os.path.islink(path):
                yield FileInfo(name, 0, "broken link")
            elif not isinstance(error, FileNotFoundError):  # else another writer has just renamed it
                raise
            continue
        if S_ISDIR(status.st_mode):
            for entry in walk(path, _parents | {real}):
                yield FileInfo(f"{name}/{entry.name}", entry.size, entry.version)
        elif S_ISREG(status.st_mode):
            yield _file_info(name, status)


def read_part(path: str, start: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_full_disk(folder), open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def create(path: str, data: bytes) -> bool:
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    with locked(f"{folder}/.lock", folder, wait=True):
        if os.path.lexists(path):
            return False
        with open_write(path) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    return True


def move_in(source: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.replace(source, path)


@contextlib.contextmanager
def locked(path: str, name: str, wait: bool = False) -> Iterator[None]:
    """Holds a file lock, which the system releases if this process is killed.

    Args:
        path: The lock file.
        name: What the lock protects, for the error message.
        wait: Whether to wait for another holder, instead of failing.
    """
    import filelock

    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        raise RegraftError(f"{name} is in use by another run. Wait for it, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()
