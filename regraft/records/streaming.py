"""Reads shards in order or shuffled, fetching the next from a bucket while one is read."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

import numpy as np

from regraft import storage
from regraft.errors import RegraftError
from regraft.records.tfrecord import records_in

# What a reader may keep between epochs: a share of the free disk, in a limited number of open files.
_DISK_SHARE = 0.25
_MAX_KEPT = 128


# Records were written in a random order, so a small buffer is enough to vary the batches.
_BUFFER = 1024


class Span(NamedTuple):
    """The records of a shard from `start` up to `stop`. `records` is how many its manifest lists."""

    file: str
    records: int
    start: int
    stop: int


class ShardReader:
    """Holds two of a bucket's shards on the disk at a time, besides those that it keeps.

    Args:
        folder: Where the shards are.
        keep: Whether they will be read again. The first that fit are then kept, as evicting the least
            recently used would never give a hit.
    """

    def __init__(self, folder: str, keep: bool = False) -> None:
        self._folder = folder
        self._kept = dict[str, BinaryIO]()
        keeps = keep and storage.is_remote(folder)
        self._room = _DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free if keeps else 0
        weakref.finalize(self, _close_all, self._kept)

    def read(self, spans: Sequence[Span]) -> Iterator[bytes]:
        """Yields the spans' records. Raises if a shard has another number than its manifest lists."""
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self._open, spans[0].file) if spans else None
            try:
                for span, following in zip(spans, [*spans[1:], None], strict=False):
                    assert ahead
                    with ahead.result() as file:
                        ahead = following and pool.submit(self._open, following.file)
                        yield from self._records(file, span)
            finally:
                if ahead and not ahead.cancel() and not ahead.exception():
                    with ahead.result():
                        pass

    def _open(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        if name not in self._kept:
            file = storage.open_read(f"{self._folder}/{name}")
            if (size := os.fstat(file.fileno()).st_size) >= self._room or len(self._kept) == _MAX_KEPT:
                return file
            self._kept[name] = file
            self._room -= size
        return contextlib.nullcontext(self._kept[name])

    def _records(self, file: BinaryIO, span: Span) -> Iterator[bytes]:
        file.seek(0)
        path = f"{self._folder}/{span.file}"
        count = 0
        for count, record in enumerate(records_in(file, path), start=1):
            if span.start < count <= span.stop:
                yield record
            if count == span.stop < span.records:
                return
        if count != span.records:
            raise RegraftError(
                f"{path} holds {count:,} records, but the manifest says {span.records:,}.\n"
                "Run the step that writes it again."
            )


def _close_all(files: dict[str, BinaryIO]) -> None:
    for file in files.values():
        file.close()


def shuffled(reader: ShardReader, spans: Sequence[Span], rng: np.random.Generator) -> Iterator[bytes]:
    """Yields every record of the spans once, through a shuffle buffer."""
    buffer: list[bytes] = []
    for record in reader.read([spans[index] for index in rng.permutation(len(spans))]):
        buffer.append(record)
        if len(buffer) > _BUFFER:
            chosen = rng.integers(len(buffer))
            buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
            yield buffer.pop()
    for index in rng.permutation(len(buffer)):
        yield buffer[index]
