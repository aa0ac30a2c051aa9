"""Moves rows between Beam's workers through files, so that no runner has to hold them.

Beam's own GroupByKey carries only references. Its local runner keeps all that it groups in memory.
"""

import collections
import math
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from regraft.data import deduplication
from regraft.data.beam import beam
from regraft.data.rows import Piece, Row, load_pieces, save_pieces

ROWS_PER_BUCKET = 25_000
# Each bucket reads a piece of every spilled file, so more would mean many tiny reads.
MAX_BUCKETS = 128
_ROWS_PER_SPILL = 25_000

Bucket = tuple[int, Iterable[Piece | None]]


def buckets_for(rows: int) -> int:
    """Returns how many buckets suit at most so many rows."""
    return min(max(math.ceil(rows / ROWS_PER_BUCKET), 1), MAX_BUCKETS)


class Gather(beam.PTransform):
    """Makes one iterable of all the elements, which must be few and small."""

    def expand(self, elements: Any) -> Any:
        return elements | "Key" >> beam.Map(_with_one_key) | beam.GroupByKey() | "Unkey" >> beam.Map(_values)


class Spread(beam.PTransform):
    """Shares out pairs of a number and a job among the workers. Reshuffle does nothing on Dask.

    `ways` is the least number of tasks to make there.
    """

    def __init__(self, ways: int = 0) -> None:
        super().__init__()
        self._ways = ways

    def expand(self, numbered: Any) -> Any:
        return _grouped([numbered], self._ways) | "Unkey" >> beam.FlatMap(_values)


def _grouped(numbered: list[Any], ways: int) -> Any:
    if ways > 1:
        # Dask keeps the number of partitions, so few input files would put all the rows in few tasks.
        numbered = [*numbered, numbered[0].pipeline | beam.Create([(number, None) for number in range(ways)])]
    return (numbered | beam.Flatten() if len(numbered) > 1 else numbered[0]) | beam.GroupByKey()


def _with_one_key(element: Any) -> tuple[int, Any]:
    return 0, element


def _values(group: tuple[int, Any]) -> Iterable[Any]:
    return [value for value in group[1] if value is not None]


class IntoBuckets(beam.PTransform):
    """Groups rows by their position among the records, so copies meet and the buckets are in order.

    It takes one collection or several. A Flatten of rows would hold them all, on Beam's local runner.
    """

    def __init__(self, scratch: str, seed: int, buckets: int) -> None:
        super().__init__()
        self._scratch = scratch
        self._seed = seed
        self._buckets = buckets

    def expand(self, rows: Any) -> Any:
        pieces = [
            part | f"Spill {number}" >> beam.ParDo(_Spill(self._scratch, self._seed, self._buckets))
            for number, part in enumerate(rows if isinstance(rows, tuple) else [rows])
        ]
        return _grouped(pieces, self._buckets)


def rows_of(bucket: Bucket) -> Iterator[Row]:
    return load_pieces([piece for piece in bucket[1] if piece])


@beam.typehints.with_output_types(tuple[int, Any])
class _Spill(beam.DoFn):
    def __init__(self, scratch: str, seed: int, buckets: int) -> None:
        self._scratch = scratch
        self._seed = seed
        self._buckets = buckets

    def start_bundle(self) -> None:
        self._rows: list[Row] = []

    def process(self, row: Row) -> Any:
        self._rows.append(row)
        return self._write() if len(self._rows) == _ROWS_PER_SPILL else None

    def finish_bundle(self) -> Any:
        return map(beam.window.GlobalWindows.windowed_value, self._write())

    def _write(self) -> list[tuple[int, Piece]]:
        groups = collections.defaultdict(list)
        for row in self._rows:
            groups[
                min(int(deduplication.position(row, self._seed) * self._buckets), self._buckets - 1)
            ].append(row)
        self._rows = []
        # A bundle that is tried again writes a new file, and only the last try's pieces are passed on.
        pieces = save_pieces(f"{self._scratch}/spill-{uuid.uuid4().hex}", groups.values()) if groups else []
        return list(zip(groups, pieces, strict=True))
