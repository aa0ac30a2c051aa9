"""Unpacks a .zip or a .tar, compressed or not, once, into the user's cache folder.

Of several members with one name, the last gets the name, as with tar. The others are kept beside the tree.
"""

import collections
import contextlib
import functools
import os
import posixpath
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISLNK
from typing import IO, Any

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.storage import cache, compression, fingerprints

MAX_FILES = 2_000_000
# Photos and weights hardly compress, so only a zip bomb comes near this.
MAX_EXPANSION = 200
_MIN_SIZE_LIMIT = 256 << 20
_MAX_PADDING_BYTES = 64 << 20
_MAX_HEADER_BYTES = 1 << 20
# Beside the unpacked tree: a folder for the members whose names were taken, and the number of all members.
_REPLACED = "replaced"
_COUNT = "members"
_UTF8_FLAG = 0x800
_UNPACK_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, *compression.DAMAGE_ERRORS),
    *(RuntimeError, ValueError, FileExistsError, NotADirectoryError, IsADirectoryError),
)


@dataclass(frozen=True)
class Member:
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""  # relative to the archive's root


def is_archive(local_file: str) -> bool:
    """Detects an archive by its content. An .xlsx is a zip too, so rule that out first."""
    with contextlib.suppress(OSError, *_UNPACK_ERRORS), open(local_file, "rb") as file:
        header = compression.decompressed(file).read(512)
        return header.startswith((b"PK\x03\x04", b"PK\x05\x06")) or header[257:262] == b"ustar"
    return False


def unpack(archive: str) -> str:
    """Returns the folder that holds the unpacked archive. It is cached by the archive's content."""
    path = cache.local_file(archive)
    entry = cache.path_for("archives-2", _content_hash(path, storage.stat(path)))
    # Listings take the tree's name for the archive's version.
    cache.get_or_create(entry, lambda partial: _unpack(path, archive, partial / entry.name))
    return str(entry / entry.name)


def stream(local_file: str, name: str) -> Iterator[Member]:
    """Yields the files of an archive without unpacking it. Each can be `read` until the next is taken."""
    limit = max(_MIN_SIZE_LIMIT, MAX_EXPANSION * os.path.getsize(local_file))
    total = 0
    with _explaining_damage(name):
        for count, member in enumerate(_members(local_file), start=1):
            if (total := total + member.size + 512) > limit or count > MAX_FILES:
                raise RegraftError(
                    f"{name} unpacks to over {MAX_EXPANSION} times its size or {MAX_FILES:,} files, "
                    "which is the limit.\nIf you trust it, unpack it yourself and name the folder."
                )
            yield member


def read(member: Member, name: str) -> bytes:
    with _explaining_damage(name):
        return member.content.read() if member.content else b""


@contextlib.contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _UNPACK_ERRORS as error:
        raise RegraftError(
            f"{name} cannot be unpacked ({error}).\n"
            "Download it again, or unpack it yourself and name the folder."
        ) from None


def replaced_members(unpacked: str) -> list[tuple[str, int, str]]:
    """Returns the name, the number among its namesakes and the path of each member whose name was taken."""
    folder = f"{os.path.dirname(unpacked)}/{_REPLACED}"
    parts = (entry.name.split("/", 1) for entry in storage.walk(folder))
    return [(name, int(number), f"{folder}/{number}/{name}") for number, name in parts]


def name_warnings(archive: str) -> list[str]:
    """Returns a warning if some names in a zip file are not in Unicode."""
    path = cache.local_file(archive)
    if storage.read_part(path, 0, 2) != b"PK":
        return []
    with zipfile.ZipFile(path) as zipped:
        names = [f'"{printable(entry.filename)}"' for entry in zipped.infolist() if not _utf8_name(entry)]
    warning = (
        f"A name in {storage.file_name(archive)} is not in Unicode, so its encoding was guessed: cp437, "
        f"which gives {join_first(names, 3)}. If that is wrong, unpack it yourself and name the folder."
    )
    return [warning] if names else []


def refuse_incomplete(unpacked: str, archive: str) -> None:
    """Raises unless the unpacked copy has a file for each member. A cleaner of caches may have been at it."""
    entry = Path(unpacked).parent
    file_count = sum(len(files) for top in (unpacked, entry / _REPLACED) for _, _, files in os.walk(top))
    if not (entry / _COUNT).exists() or file_count < int((entry / _COUNT).read_text()):
        raise RegraftError(
            f"Files are missing from the unpacked copy of {archive}. Delete {entry}, and run again."
        )


@functools.cache
def _content_hash(path: str, _version: object) -> str:
    return fingerprints.of_file(path)


def _unpack(path: str, name: str, folder: Path) -> None:
    folder.mkdir()
    (folder.parent / _REPLACED).mkdir()
    free = shutil.disk_usage(folder).free
    total = 0
    count = 0
    links = []
    namesakes: collections.Counter[Path] = collections.Counter()

    def aside(target: Path) -> Path:
        namesakes[target] += 1
        place = folder.parent / _REPLACED / str(namesakes[target]) / target.relative_to(folder)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    with _explaining_damage(name):
        for member in stream(path, name):
            total += member.size + 512
            count += 1
            if total > free:
                raise cache.no_space(name, folder.parent)
            if ".." in (parts := _parts(member.name)):
                raise RegraftError(f"{name} holds {member.name}, which points outside it. Get a clean copy.")
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.content:
                if target.is_file():
                    target.rename(aside(target))
                with target.open("wb") as file:
                    shutil.copyfileobj(member.content, file)
            else:
                links.append((target, _parts(posixpath.normpath(member.link))))
        for target, parts in links:
            if target.is_dir():  # other members lie under this name, so it is no file
                count -= 1
            else:
                _link(folder, aside(target) if os.path.lexists(target) else target, parts)
        (folder.parent / _COUNT).write_text(str(count))


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _link(folder: Path, target: Path, parts: list[str]) -> None:
    """Hard-links a file in the archive. Any other link is left broken, so that its row is rejected."""
    source = folder.joinpath(*parts)
    if ".." not in parts and source.is_file():
        os.link(source, target)
    else:
        target.symlink_to(".regraft-link-leads-outside/file")


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive, and reads a long name of any length.

    It also stops at a block of zeros, which archives that were joined with cat have between them.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        for zeros in range(_MAX_PADDING_BYTES // tarfile.BLOCKSIZE):
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if zeros and kind in ("EmptyHeaderError", "TruncatedHeaderError"):
                    return None
                if kind != "EOFHeaderError":
                    break
        raise tarfile.ReadError("it is cut short or damaged")

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size > _MAX_HEADER_BYTES and not self.isfile():
            raise tarfile.ReadError("a header is over 1 MB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _members(path: str) -> Iterator[Member]:
    if storage.read_part(path, 0, 2) == b"PK":
        yield from _zip_members(path)
        return
    with (
        open(path, "rb") as file,
        compression.decompressed(file) as stream,
        tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictHeader) as archive,
    ):
        while member := archive.next():
            if member.isfile():
                yield Member(member.name, member.size, archive.extractfile(member))
            elif member.islnk() or member.issym():
                parent = posixpath.dirname(member.name) if member.issym() else ""
                yield Member(member.name, link=posixpath.join(parent, member.linkname))
            archive.members.clear()  # type: ignore[attr-defined]


def _utf8_name(entry: zipfile.ZipInfo) -> str:
    """Returns a name that is in UTF-8, or else "". macOS does not declare it, so zipfile reads cp437."""
    # Later Pythons replace the name by a Unicode copy, where the member has one.
    if entry.flag_bits & _UTF8_FLAG or entry.filename != entry.orig_filename:
        return entry.filename
    with contextlib.suppress(UnicodeError):
        return entry.filename.encode("cp437").decode()
    return ""


def _zip_members(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            name = _utf8_name(entry) or entry.filename
            if name.endswith(("/", "\\")):
                continue
            with archive.open(entry) as content:
                if S_ISLNK(entry.external_attr >> 16):
                    link = os.fsdecode(content.read(4096))
                    yield Member(name, link=posixpath.join(posixpath.dirname(name), link))
                else:
                    yield Member(name, entry.file_size, content)
