"""The TFRecord container: each record is a length, its checksum, the data and its checksum."""

import contextlib
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
from isal import igzip, isal_zlib

from regraft import storage
from regraft.errors import RegraftError

MAX_RECORD_BYTES = 1 << 30

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_DAMAGE: tuple[Any, ...] = (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error)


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


def read_records(path: str) -> Iterator[bytes]:
    """Yields each record, checksums verified. Compression is told from the content."""
    index = offset = 0
    with storage.open_read(path) as file:
        read = _reader(file)
        try:
            while (record := _next_record(read)) is not None:
                yield record
                index += 1
                offset += _HEADER.size + len(record) + _FOOTER.size
        except _DAMAGE as error:
            cause = (
                error if isinstance(error, ValueError) else "the compressed stream is cut short or damaged"
            )
            remedy = "Copy or write the file again." if index else "Check that it is a whole TFRecord file."
            raise RegraftError(f"{path}, record {index + 1} (byte {offset:,}): {cause}.\n{remedy}") from None


def _reader(file: BinaryIO) -> Callable[[int], bytes]:
    start = file.read(_HEADER.size)
    file.seek(0)
    # The plain header is tried first: a record of 35,615 bytes starts like gzip.
    if start.startswith(b"\x1f\x8b") and not _is_header(start):
        return io.BufferedReader(igzip.IGzipFile(fileobj=file, mode="rb"), 1 << 20).read
    return file.read


def _next_record(read: Callable[[int], bytes]) -> bytes | None:
    header = read(_HEADER.size)
    if not header:
        return None
    if len(header) < _HEADER.size:
        raise ValueError("the file ends inside the record")
    if not _is_header(header):
        raise ValueError("the length's checksum is wrong")
    length = _HEADER.unpack(header)[0]
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"it claims {length:,} bytes, over the limit of 1 GiB")
    record, footer = read(length), read(_FOOTER.size)
    if len(footer) < _FOOTER.size:
        raise ValueError("the file ends inside the record")
    if _FOOTER.unpack(footer)[0] != _checksum(record):
        raise ValueError("the data's checksum is wrong")
    return record
