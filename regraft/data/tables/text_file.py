"""Streams a table's text, as often as its reader needs and in bounded memory."""

import codecs
import contextlib
import functools
import io
import itertools
import os
import weakref
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from regraft import storage
from regraft.storage import compression
from regraft.storage.text import decode

MAX_BYTES = 2 << 30
MAX_ROW_CHARACTERS = 16 << 20
START_CHARACTERS = 1 << 16
_BLOCK_BYTES = 1 << 20
# No decoded text holds a lone surrogate, so these can stand for what could not be read.
_UNDECODED = "\udc80"
_TOO_LONG = "\udc81"
_MARKING = "regraft-mark"
codecs.register_error(_MARKING, lambda error: (_UNDECODED, error.end))


class TextFile:
    """A local or remote file, which may be compressed. One over MAX_BYTES is refused before it is parsed.

    Attributes:
        name: What messages call it.
        size: Its bytes, unpacked.
        decoded: A sample of its text, with the encoding.
        start: Its first characters.
    """

    def __init__(self, path: str, name: str, encoding: str | None) -> None:
        self.name = name
        copies = contextlib.ExitStack()
        weakref.finalize(self, copies.close)
        self._path = copies.enter_context(storage.local_copy(path, MAX_BYTES))
        self.size = 0
        sample = self._sample()
        self.decoded = decode(sample, name, encoding, errors="replace")
        with self.opened() as text:
            self.start = text.read(START_CHARACTERS)

    def _sample(self) -> bytes:
        """Measures the file. Returns two blocks from the first that is not ASCII, which may be the last."""
        if os.path.getsize(self._path) > MAX_BYTES:
            raise storage.TooLargeError(self.name, MAX_BYTES)
        first = b""
        telling = list[bytes]()
        with self._unpacked() as file:
            while block := file.read(_BLOCK_BYTES):
                first = first or block
                if len(telling) == 1 or not (telling or block.isascii()):
                    telling.append(block)
                self.size += len(block)
                if self.size > MAX_BYTES:
                    raise storage.TooLargeError(self.name, MAX_BYTES)
        return b"".join(telling) or first

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[BinaryIO]:
        with open(self._path, "rb") as stored, compression.explaining_damage(self.name):
            yield compression.decompressed(stored)

    @contextlib.contextmanager
    def opened(self) -> Iterator[TextIO]:
        """Yields the text from its start, with its line ends as they are."""
        encoding = self.decoded.encoding
        with self._unpacked() as file, io.TextIOWrapper(file, encoding, _MARKING, newline="") as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text

    def lines(self) -> Iterator[str]:
        """Yields each line with its end. `problem_in` tells those that could not be read."""
        with self.opened() as text:
            parts = iter(functools.partial(text.readline, MAX_ROW_CHARACTERS), "")
            for line in parts:
                if line.endswith(("\n", "\r")):
                    yield line
                elif len(line) < MAX_ROW_CHARACTERS:
                    yield line.rstrip("\0\x1a")  # how some programs end a file
                else:
                    next(itertools.dropwhile(lambda part: not part.endswith(("\n", "\r")), parts), None)
                    yield f"{_TOO_LONG}\n"

    def problem_in(self, text: str) -> str:
        """Returns why a part of the file is unreadable, or ""."""
        if text.isascii():
            return ""
        if _UNDECODED in text:
            return f"is not text in {self.decoded.encoding}; save the file as UTF-8, or give --encoding"
        return f"is over the limit of {MAX_ROW_CHARACTERS:,} characters" if _TOO_LONG in text else ""
