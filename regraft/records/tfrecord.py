"""The TFRecord container: each record is a length, its checksum, the data and its checksum."""

import contextlib
import functools
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
from isal import igzip, isal_zlib

from regraft import storage
from regraft.errors import RegraftError

MAX_RECORD_BYTES = 512 << 20

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAME = _HEADER.size + _FOOTER.size
_TRUNCATED = "the file ends inside the record"
_BLOCK = 1 << 18
_ZLIB_ERROR: Any = isal_zlib.error
_GZIP, _ZLIB = 31, 15  # zlib's wbits for each format


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == _checksum(header[:8])


def write_records(path: str, records: Iterable[bytes]) -> None:
    """Writes a file, gzipped if its name ends in .gz. Equal records give equal bytes."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(storage.open_write(path))
        if path.endswith(".gz"):
            file = stack.enter_context(igzip.IGzipFile(filename="", mode="wb", fileobj=file, mtime=0))
        for record in records:
            length = struct.pack("<Q", len(record))
            file.write(length + _FOOTER.pack(_checksum(length)) + record + _FOOTER.pack(_checksum(record)))


def holds_records(path: str) -> bool:
    """Returns whether a file starts with a record, plain or compressed."""
    try:
        return _is_header(_reader(io.BytesIO(storage.read_part(path, 0, 4096)))(_HEADER.size))
    except (ValueError, FileNotFoundError):
        return False


def read_records(path: str) -> Iterator[bytes]:
    """Yields each record, with its checksums verified. Compression is detected from the content."""
    with storage.open_read(path) as file:
        yield from records_in(file, path)


def records_in(file: BinaryIO, path: str) -> Iterator[bytes]:
    """Yields the records of an open file. `path` names it in errors."""
    index = offset = 0
    unpacked = " once unpacked" if _wbits(file) else ""
    read = _reader(file)
    # Small records share few lengths, so this halves their checksums.
    parse_length = functools.lru_cache(4096)(_parse_length)
    try:
        while header := read(_HEADER.size):
            length = parse_length(header)
            record = read(length)
            footer = read(_FOOTER.size)
            if footer != _FOOTER.pack(_checksum(record)):
                raise ValueError(_TRUNCATED if len(footer) < _FOOTER.size else "the data's checksum is wrong")
            yield record
            index += 1
            offset += length + _FRAME
    except ValueError as error:
        remedy = "Copy or write the file again." if index else "Check that it is a whole TFRecord file."
        raise RegraftError(
            f"{path}, record {index + 1} (byte {offset:,}{unpacked}): {error}.\n{remedy}"
        ) from None


def _wbits(file: BinaryIO) -> int:
    """Detects a file's compression. Returns 0 for none."""
    start = file.read(_HEADER.size)
    file.seek(0)
    # The plain header is tried first: a record of 35,615 bytes starts like gzip.
    if len(start) < 2 or _is_header(start):
        return 0
    if start.startswith(b"\x1f\x8b"):
        return _GZIP
    return _ZLIB if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else 0


def _reader(file: BinaryIO) -> Callable[[int], bytes]:
    wbits = _wbits(file)
    return io.BufferedReader(_Decompressor(file, wbits), _BLOCK).read if wbits else file.read


class _Decompressor(io.RawIOBase):
    """Returns all the data it has before it reports truncation, so the error names the right record."""

    def __init__(self, file: BinaryIO, wbits: int) -> None:
        self._file = file
        self._wbits = wbits
        self._stream = isal_zlib.decompressobj(wbits)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._stream.eof:  # files joined with cat hold one stream after another
                if not (chunk := self._stream.unused_data or self._file.read(_BLOCK)):
                    return 0
                self._stream = isal_zlib.decompressobj(self._wbits)
            else:
                chunk = self._stream.unconsumed_tail or self._file.read(_BLOCK)
            try:
                data = self._stream.decompress(chunk, min(len(buffer), 4 * _BLOCK))
            except _ZLIB_ERROR:
                raise ValueError("the compressed stream is damaged, here or soon after") from None
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not chunk and not self._stream.eof:
                raise ValueError("the compressed stream is cut short")


def _parse_length(header: bytes) -> int:
    if len(header) < _HEADER.size:
        raise ValueError(_TRUNCATED)
    if not _is_header(header):
        raise ValueError("the length's checksum is wrong")
    length = _HEADER.unpack(header)[0]
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"it claims {length:,} bytes, over the limit of {MAX_RECORD_BYTES >> 20} MB")
    return length
