"""Beam transforms from hashed rows to the plans of their shards, for a task of any kind."""

import collections
import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from regraft import storage
from regraft.data import deduplication, label_sets
from regraft.data.beam import beam
from regraft.data.rows import Piece, Row, load_pieces, save_pieces
from regraft.data.shuffle import MAX_BUCKETS, Bucket, IntoBuckets, rows_of
from regraft.parallel import batched
from regraft.records.shard_files import plan_shards
from regraft.settings import RecordOptions

_ROWS_PER_PIECE = 1024


class Deduplicated(NamedTuple):
    """Three collections of rows, which together hold every row that went in."""

    unique: Any
    duplicates: Any  # each names its `original`
    rejected: Any  # copies whose labels differ


class FindDuplicates(beam.PTransform):
    """Keeps one of the rows that have the same bytes: a held-out one, or else the first by name.

    Gives `Deduplicated`.

    Args:
        scratch: A folder that the workers share.
        buckets: Into how many parts the rows are divided. A worker holds one part at a time.
    """

    def __init__(self, scratch: str, buckets: int = MAX_BUCKETS) -> None:
        super().__init__()
        self._scratch = storage.resolve(scratch)
        self._buckets = buckets

    def expand(self, rows: Any) -> Any:
        rows = rows | IntoBuckets(self._scratch, 0, self._buckets) | "Compare" >> beam.FlatMap(_compare)
        # Filters, because Dask sends every tagged output to every consumer.
        return Deduplicated(
            rows | "Unique" >> beam.Filter(_is_unique),
            rows | "Duplicates" >> beam.Filter(_is_copy),
            rows | "Rejected" >> beam.Filter(is_rejected),
        )


def _compare(bucket: Bucket) -> Iterator[Row]:
    copies = collections.defaultdict(list)
    for row in rows_of(bucket):
        if row.digest and not row.problem:
            copies[row.digest].append(row)
        else:
            yield row.but(problem=row.problem or "has no hash; pass it through DecodeImages first")
    for group in copies.values():
        yield from deduplication.resolve_copies(group)


def is_rejected(row: Row) -> bool:
    return bool(row.problem)


def _is_copy(row: Row) -> bool:
    return bool(row.original)


def _is_unique(row: Row) -> bool:
    return not (row.problem or row.original)


class AssignSplits(beam.PTransform):
    """Gives each row that has no split one, by a hash of its group or else of its bytes.

    Args:
        split: The percentages, as for --split.
        seed: As for --split-seed.
    """

    def __init__(self, split: str = "80/10/10", seed: int = 0) -> None:
        super().__init__()
        self._options = RecordOptions(split=split, split_seed=seed)

    def expand(self, rows: Any) -> Any:
        return rows | beam.Map(deduplication.with_split, self._options.percentages, self._options.split_seed)


class SortedBucket(NamedTuple):
    """One bucket's rows in the order of the records. Those that are left out have the split ""."""

    number: int
    pieces: dict[str, list[Piece]]  # by split
    sizes: dict[str, int]  # in bytes, by split
    labels: list[str]  # of the rows that are written


class SortRows(beam.PTransform):
    """Sorts one or several collections of rows into the order of the records. Yields `SortedBucket`s."""

    def __init__(self, scratch: str, options: RecordOptions, buckets: int) -> None:
        super().__init__()
        self._scratch = scratch
        self._buckets = buckets
        self._seed = options.split_seed
        self._keep_duplicates = options.keep_duplicates

    def expand(self, rows: Any) -> Any:
        buckets = rows | IntoBuckets(self._scratch, self._seed, self._buckets)
        return buckets | "Sort" >> beam.Map(_sort, self._scratch, self._seed, self._keep_duplicates)

    def results(self) -> list[SortedBucket]:
        """Returns the same buckets, once the pipeline has run."""
        buckets = []
        for number in range(self._buckets):
            # One that Beam dropped has no file, and shows later as lost rows.
            with contextlib.suppress(FileNotFoundError):
                buckets.append(
                    SortedBucket(*json.loads(storage.read_bytes(f"{self._scratch}/{number}.json")))
                )
        return buckets


def _sort(bucket: Bucket, scratch: str, seed: int, keep_duplicates: bool) -> Any:
    return _saved(bucket[0], rows_of(bucket), scratch, seed, keep_duplicates)


def sorted_again(
    buckets: list[SortedBucket], change: Callable[[Row], Row], scratch: str, options: RecordOptions
) -> list[SortedBucket]:
    """Sorts the buckets again, after a change that may move a row or leave it out. Its bucket stays."""
    return [
        _saved(
            one.number, map(change, sorted_rows([one])), scratch, options.split_seed, options.keep_duplicates
        )
        for one in buckets
    ]


def _saved(number: int, rows: Iterable[Row], scratch: str, seed: int, keep_duplicates: bool) -> SortedBucket:
    splits = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: deduplication.order(row, seed)):
        splits[deduplication.destination(row, keep_duplicates)].append(row)
    written = {row.label for split, rows in splits.items() if split for row in rows}
    result = SortedBucket(
        number,
        {
            split: save_pieces(f"{scratch}/{number}-{split}", batched(rows, _ROWS_PER_PIECE))
            for split, rows in splits.items()
        },
        {split: sum(row.size for row in rows) for split, rows in splits.items()},
        sorted({name for label in written for name in label_sets.members(label)}),
    )
    storage.write_bytes(f"{scratch}/{number}.json", json.dumps(result).encode())
    return result


def sorted_rows(buckets: Iterable[SortedBucket]) -> Iterator[Row]:
    return load_pieces([piece for bucket in buckets for pieces in bucket.pieces.values() for piece in pieces])


class ShardPlan(NamedTuple):
    """Which rows one shard holds."""

    file: str
    records: int
    pieces: list[Piece]
    skipped: int  # the records of the first piece that belong to the shard before
    labels: list[str]  # of the whole data set

    @classmethod
    def read(cls, path: str) -> "ShardPlan":
        return cls(*json.loads(storage.read_bytes(path)))

    def parts(self) -> Iterator[tuple[Row, int]]:
        """Yields each record's row, and its number among that row's records."""
        parts = ((row, number) for row in load_pieces(self.pieces) for number in range(row.records))
        return itertools.islice(parts, self.skipped, self.skipped + self.records)

    def rows(self) -> Iterator[Row]:
        return (row for row, _ in self.parts())

    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}


def save_plans(
    buckets: Iterable[SortedBucket], scratch: str, options: RecordOptions, classes: Iterable[str] = ()
) -> list[str]:
    """Cuts each split into shards of exact sizes, by the buckets' counts alone. Returns the plans' paths.

    `classes` get a number even if no row has them.
    """

    def save(plan: ShardPlan) -> str:
        storage.write_bytes(path := f"{scratch}/{plan.file}.json", json.dumps(plan).encode())
        return path

    return storage.map_files(save, _plans(sorted(buckets, key=lambda b: b.number), options, classes), scratch)


def _plans(
    buckets: list[SortedBucket], options: RecordOptions, classes: Iterable[str]
) -> Iterator[ShardPlan]:
    labels = sorted({label for bucket in buckets for label in bucket.labels}.union(classes))
    for split in sorted({split for bucket in buckets for split in bucket.pieces} - {""}):
        pieces = [piece for bucket in buckets for piece in bucket.pieces.get(split, ())]
        size = sum(bucket.sizes.get(split, 0) for bucket in buckets)
        first = skipped = 0
        for shard in plan_shards(split, sum(piece[3] for piece in pieces), size, options):
            end = first
            needed = skipped + shard.records
            while needed and needed >= pieces[end][3]:
                end, needed = end + 1, needed - pieces[end][3]
            yield ShardPlan(shard.file, shard.records, pieces[first : end + bool(needed)], skipped, labels)
            first = end
            skipped = needed
