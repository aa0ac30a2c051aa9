"""Files on this machine."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from stat import S_ISREG
from typing import BinaryIO

from regraft.errors import RegraftError
from regraft.storage.types import FileInfo

# The errors that say something about the file. Any other is a fault of the disk or the mount.
NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)

is_folder = os.path.isdir
remove = os.remove


def _entry(name: str, found: os.stat_result) -> FileInfo:
    # The change time catches a replacement that keeps the size and the modification time.
    return FileInfo(name, found.st_size, f"{found.st_mtime_ns}-{found.st_ctime_ns}")


def stat(path: str) -> FileInfo | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in NO_SUCH_FILE:
            raise
        return None
    return _entry(os.path.basename(path), found) if S_ISREG(found.st_mode) else None


def names_in(folder: str) -> list[str]:
    return [child.name for child in os.scandir(folder) if not child.is_dir()] if is_folder(folder) else []


def walk(folder: str, _above: frozenset[str] = frozenset()) -> Iterator[FileInfo]:
    """Links are followed, but not in circles."""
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
                yield FileInfo(f"{child.name}/{entry.name}", entry.size, entry.version)
        elif child.is_file():
            yield _entry(child.name, child.stat())
        elif child.is_symlink():
            yield FileInfo(child.name, 0, "broken link")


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
        with open(partial, "wb") as file:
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


def move_in(local_file: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.replace(local_file, path)


@contextlib.contextmanager
def locked(path: str, what: str, wait: bool = False) -> Iterator[None]:
    """Holds a lock that the system frees if this process is killed."""
    import filelock

    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        raise RegraftError(f"{what} is in use by another run. Wait for it, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()
