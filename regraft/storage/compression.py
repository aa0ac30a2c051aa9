"""Opens a stream that may be compressed with gzip, bzip2 or xz, whatever its name."""

import bz2
import contextlib
import gzip
import lzma
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from regraft.errors import RegraftError

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
MAGIC_NUMBERS = tuple(_OPENERS)
# What reading a damaged stream raises. bz2 raises a plain OSError too, as a failing disk does.
DAMAGE_ERRORS = (gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)


def decompressed(file: BinaryIO) -> BinaryIO:
    """Returns a reader of a seekable file's content: the file itself, if it is not compressed."""
    header = file.read(max(map(len, MAGIC_NUMBERS)))
    file.seek(0)
    return next((opener(file) for magic, opener in _OPENERS.items() if header.startswith(magic)), file)


@contextlib.contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, *DAMAGE_ERRORS):
        raise RegraftError(f"{name} is a truncated or damaged compressed file. Copy it again.") from None
