"""Unpacks a .zip or a .tar, compressed or not, once, into the user's cache folder."""

import bz2
import contextlib
import functools
import gzip
import lzma
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISLNK
from typing import IO, Any

from regraft import storage
from regraft.errors import RegraftError
from regraft.storage import cache, fingerprints

MAX_FILES = 2_000_000
# Photos and weights hardly shrink, so only a bomb comes near this. A small archive may always grow to the
# floor.
MAX_EXPANSION = 200
_EXPANSION_FLOOR = 256 << 20
_MAX_HEADER_BYTES = 1 << 20
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open, b"": open}
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error),
    *(EOFError, RuntimeError, ValueError, FileExistsError, NotADirectoryError, IsADirectoryError),
)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""  # from the top of the archive


def _stream(path: str) -> IO[bytes]:
    start = storage.read_part(path, 0, 6)
    return next(opener for magic, opener in _OPENERS.items() if start.startswith(magic))(path, "rb")


def is_archive(local_file: str) -> bool:
    """By content. An .xlsx is a zip too, so ask about that first."""
    with contextlib.suppress(OSError, *_DAMAGE), _stream(local_file) as stream:
        start = stream.read(512)
        return start.startswith((b"PK\x03\x04", b"PK\x05\x06")) or start[257:262] == b"ustar"
    return False


def unpacked(archive: str) -> str:
    """The folder, whose name follows from the archive's content."""
    path = cache.local_file(archive)
    folder = cache.place("archives-1", _content(path, storage.stat(path)))
    return cache.filled(folder, lambda partial: _unpack(path, archive, partial))


@functools.cache
def _content(path: str, _version: object) -> str:
    return fingerprints.of_file(path)


def _unpack(path: str, shown: str, folder: Path) -> None:
    most = max(_EXPANSION_FLOOR, MAX_EXPANSION * os.path.getsize(path))
    free, total, links = shutil.disk_usage(folder).free, 0, []
    try:
        for count, member in enumerate(_members(path), start=1):
            total += member.size + 512
            if total > most or count > MAX_FILES:
                raise RegraftError(
                    f"{shown} unpacks to over {MAX_EXPANSION} times its size or {MAX_FILES:,} files, "
                    f"which is "
                    "the limit.\nIf you trust it, unpack it yourself and name the folder."
                )
            if total > free:
                raise RegraftError(
                    f"{shown} does not fit in {folder.parent}. Free space, or set XDG_CACHE_HOME."
                )
            if ".." in (parts := _parts(member.name)):
                raise RegraftError(f"{shown} holds {member.name}, which points outside it. Get a clean copy.")
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.content:
                with target.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
            else:
                links.append((target, _parts(posixpath.normpath(member.link))))
        for target, parts in links:
            _link(folder, target, parts)
    except _DAMAGE as error:
        raise RegraftError(
            f"{shown} cannot be unpacked ({error}).\n"
            f"Download it again, or unpack it yourself and name the folder."
        ) from None


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _link(folder: Path, target: Path, parts: list[str]) -> None:
    """A link to a file in the archive becomes that file. Any other is left broken, to be accounted for."""
    source = folder.joinpath(*parts)
    if os.path.lexists(target):
        return
    if ".." not in parts and source.is_file():
        os.link(source, target)
    else:
        target.symlink_to(".regraft-link-leads-outside/file")


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive, and reads a long name of any length."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError("it is cut short or damaged") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size > _MAX_HEADER_BYTES and not self.isfile():
            raise tarfile.ReadError("a header is over 1 MB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _members(path: str) -> Iterator[_Member]:
    if storage.read_part(path, 0, 2) == b"PK":
        yield from _zip_members(path)
        return
    with _stream(path) as stream, tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as tarred:
        while member := tarred.next():
            if member.isfile():
                yield _Member(member.name, member.size, tarred.extractfile(member))
            elif member.islnk() or member.issym():
                start = posixpath.dirname(member.name) if member.issym() else ""
                yield _Member(member.name, link=posixpath.join(start, member.linkname))
            tarred.members.clear()  # type: ignore[attr-defined]
        stream.read(_MAX_HEADER_BYTES)  # on to the compressed stream's checksum


def _zip_members(path: str) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as zipped:
        for entry in zipped.infolist():
            name = entry.filename
            if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if name.endswith(("/", "\\")):
                continue
            with zipped.open(entry) as content:
                if S_ISLNK(entry.external_attr >> 16):
                    link = os.fsdecode(content.read(4096))
                    yield _Member(name, link=posixpath.join(posixpath.dirname(name), link))
                else:
                    yield _Member(name, entry.file_size, content)
