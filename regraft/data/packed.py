"""Examples that lie many to a file, such as texts: one process parses them, and Beam's workers do the rest.

Only rows are shuffled. Their values wait in packs in the scratch folder, and are later taken by offset.
"""

import collections
import contextlib
import functools
import itertools
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from regraft import progress, storage
from regraft.data import manifest_writer, twins
from regraft.data.accounting import Account
from regraft.data.beam import beam, check_workers, count, is_shared, pipeline
from regraft.data.listing import Listing, refuse_too_many_rows
from regraft.data.preprocess import Examples
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row, load_rows, save_rows
from regraft.data.shuffle import buckets_for
from regraft.data.sorter import Sorter
from regraft.data.sources.paths import SettingsT
from regraft.data.transforms import ShardPlan, is_rejected
from regraft.parallel import batched_by_size
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import write_records

_ROWS_PER_CHUNK = 5000
_BYTES_PER_CHUNK = 2 << 20
_LENGTH_BYTES = 4

# Takes a chunk's usable rows, their values, and counts of the task's own to add to. Yields each row, which
# now has a digest, with a part for each of its records. Workers call it, so it must pickle.
Prepare = Callable[[list[Row], list[Any], collections.Counter[str]], Iterator[tuple[Row, Sequence[bytes]]]]
Encode = Callable[[Row, bytes, Mapping[str, int]], bytes]


class PackedExamples(Examples[SettingsT]):
    """A task yields rows, prepares them and encodes their records.

    Attributes:
        counts: What `Prepare` counted in all the chunks, once they are read.
        has_classes: Whether the labels are classes.
    """

    noun = "example"
    has_classes = True

    @classmethod
    def need_shared_folder(cls, listing: Listing, options: Any, out: str) -> bool:
        return is_shared(options.beam, out)

    @abstractmethod
    def rows_of(self, source: int) -> Iterator[tuple[Row, Any]]:
        """Yields every row of one of the listing's sources, with a value that JSON can hold."""

    @abstractmethod
    def preparer(self) -> Prepare:
        """Returns what the workers do to each chunk."""

    @staticmethod
    def record(row: Row, part: bytes, label_ids: Mapping[str, int]) -> bytes:
        """Returns the record for one of a row's parts."""
        return part

    def read(self) -> Account:
        refuse_too_many_rows(self.listing, self.noun)
        scratch = self.workspace.scratch
        is_written = bool(self.workspace.out)
        flags = self.options.beam if is_written else None
        check_workers(flags, scratch)
        self._supplied = set[str]()
        self._labels = set[str]()
        with progress.meter(f"Reading {self.noun}s", self.listing.rows()):
            cut = batched_by_size(
                self._numbered(), lambda pair: len(pair[1]), _BYTES_PER_CHUNK, _ROWS_PER_CHUNK
            )
            chunks = list(itertools.starmap(self._save, enumerate(cut)))
        supplied = "" if self.options.split == "none" else " ".join(sorted(self._supplied - {""}))
        self._sorter = Sorter(scratch, self.options, buckets_for(self.listing.rows()))
        with progress.meter(f"Checking {self.noun}s", self.listing.rows()), pipeline(flags) as running:
            prepare = beam.FlatMap(_prepare, self.preparer(), supplied, is_written)
            rows = running | beam.Create(chunks) | "Prepare" >> prepare
            usable = rows | "Usable" >> beam.Filter(_is_usable)
            self._sorter.add(
                usable, rows | "Unusable" >> beam.Filter(is_rejected), self.listing, self._labels
            )
        account = self._sorter.account(
            self.listing, supplied.split(), twins.with_equal_sketches, self.has_classes
        )
        stored = storage.map_files(storage.read_bytes, (f"{chunk}.counts" for chunk in chunks), scratch)
        self.counts = sum(map(collections.Counter, map(json.loads, stored)), collections.Counter[str]())
        return account

    def _numbered(self) -> Iterator[tuple[Row, str]]:
        """Yields numbered rows with their values as JSON, and holds each source to its count."""
        number = 0
        for index, source in enumerate(self.listing.sources):
            first = number
            for row, value in self.rows_of(index):
                yield row.but(number=number), "null" if row.problem else json.dumps(value)
                number += 1
            refuse_difference(source.location, source.rows or 0, number - first, "reading")

    def _save(self, number: int, chunk: list[tuple[Row, str]]) -> str:
        rows, values = zip(*chunk, strict=True)
        self._supplied.update(row.split for row in rows)
        if self.listing.corrections:
            self._labels.update(row.label for row in rows)
        path = save_rows(f"{self.workspace.scratch}/chunk-{number}", rows)
        storage.write_bytes(f"{path}.values", f"[{','.join(values)}]".encode())
        progress.advance(len(rows), rejected=sum(map(is_rejected, rows)))
        return path

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = manifest_writer.plan(self.listing, account, self.options)
        records = sum(split.records for split in manifest.splits.values())
        with progress.meter("Writing records", records), pipeline(self.options.beam) as running:
            plans = running | beam.Create(self._sorter.plans())
            _ = plans | "Write" >> beam.Map(_write_shard, folder, self.record)
        return manifest


def _is_usable(row: Row) -> bool:
    return not row.problem


def _prepare(chunk: str, prepare: Prepare, supplied: str, is_written: bool) -> list[Row]:
    """Packs the parts of a chunk's rows, each after its length. Returns rows that refer to the pack."""
    rows = load_rows(chunk)
    values = json.loads(storage.read_bytes(f"{chunk}.values"))
    usable = [position for position, row in enumerate(rows) if not row.problem]
    counts = collections.Counter[str]()
    prepared = prepare([rows[n] for n in usable], [values[n] for n in usable], counts)
    pack = bytearray()
    for position, (row, parts) in zip(usable, prepared, strict=True):
        place = {"path": f"{chunk}.pack", "offset": len(pack), "size": sum(map(len, parts))}
        rows[position] = row.but(**place, records=len(parts), supplied=supplied)
        for part in parts:
            pack += len(part).to_bytes(_LENGTH_BYTES) + part
    if is_written:
        storage.write_bytes(f"{chunk}.pack", bytes(pack))
    storage.write_bytes(f"{chunk}.counts", json.dumps(counts).encode())
    progress.advance(len(rows))
    count("rows_read", len(rows))
    return rows


def _write_shard(path: str, out: str, encode: Encode) -> None:
    plan = ShardPlan.read(path)
    label_ids = plan.label_ids()
    with contextlib.ExitStack() as copies:
        # A request for each small value would take far longer than fetching its whole pack.
        local = functools.cache(lambda pack: copies.enter_context(storage.local_copy(pack)))

        @functools.lru_cache(maxsize=1)
        def parts_at(pack: str, offset: int, records: int) -> list[bytes]:
            with open(local(pack), "rb") as file:
                file.seek(offset)
                return [file.read(int.from_bytes(file.read(_LENGTH_BYTES))) for _ in range(records)]

        def records() -> Iterator[bytes]:
            for row, number in plan.parts():
                yield encode(row, parts_at(row.path, row.offset, row.records)[number], label_ids)
                progress.advance()

        write_records(f"{out}/{plan.file}", records())
    count("records_written", plan.records)
