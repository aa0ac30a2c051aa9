"""Unpacks a downloaded .tar.gz or .zip, once, into the user's cache folder."""

import contextlib
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from regraft import fingerprints
from regraft.errors import RegraftError

_MAX_BYTES = 32 << 30
_MAX_FILES = 10_000


def unpacked(archive: str) -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regraft", "archives-1")
    folder = cache / fingerprints.of_file(archive)[:32]
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _unpack(archive, Path(scratch, "whole"))
            with contextlib.suppress(OSError):  # another run was first
                os.rename(Path(scratch, "whole"), folder)
    return str(folder)


def _unpack(archive: str, folder: Path) -> None:
    folder.mkdir()
    room = min(_MAX_BYTES, shutil.disk_usage(folder).free)
    total = 0
    try:
        for count, (name, size, content) in enumerate(_members(archive), start=1):
            total += size
            if total > room or count > _MAX_FILES:
                raise RegraftError(
                    f"{archive} unpacks to over {room / 2**30:.0f} GB or {_MAX_FILES:,} files.\n"
                    "Unpack the checkpoint yourself, and name it."
                )
            parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
            if ".." in parts:
                raise RegraftError(f"{archive} holds {name}, which points outside it. Get a clean copy.")
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise RegraftError(f"{archive} cannot be unpacked ({error}). Download it again.") from None


def _members(archive: str) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Regular files only: a link could lead anywhere."""
    with open(archive, "rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, entry.file_size, zipped.open(entry)
        return
    with tarfile.open(archive, "r|*") as tarred:
        for member in tarred:
            if member.isfile() and (content := tarred.extractfile(member)):
                yield member.name, member.size, content
