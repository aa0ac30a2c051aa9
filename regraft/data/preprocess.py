"""The preprocess driver: it stages the output, refuses bad data, has a task write, and finishes."""

import itertools
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from regraft import progress, storage
from regraft.data import accounting, corrections, doubts, manifest_writer, twins
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.data.sources.paths import SettingsT
from regraft.errors import Problems, RegraftError
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import write_records
from regraft.settings import CommonSettings
from regraft.storage import outputs

# For `PackedExamples`, whose rows all lie in memory while they are split.
MAX_PACKED_ROWS = 2_000_000


@dataclass(frozen=True)
class Workspace:
    """What the driver gives a task's `Examples`.

    Attributes:
        scratch: A folder that is removed afterwards.
        backbone: That of a task which needs one. regraft check may have none to give.
        out: Where the records will end up. Empty if none are written.
    """

    scratch: str
    backbone: str = ""
    out: str = ""


class Examples(ABC, Generic[SettingsT]):
    """The examples of one listing: a task reads them, and then writes their records."""

    def __init__(self, listing: Listing, options: SettingsT, workspace: Workspace) -> None:
        self.listing = listing
        self.options = options
        self.workspace = workspace

    @classmethod
    def need_shared_folder(cls, listing: Listing, options: Any, out: str) -> bool:
        """Tells whether the records must be staged where `out` is, as other machines write them."""
        return False

    @classmethod
    def twins_of(
        cls, records: str, split: str, examples: Sequence[twins.Sketched], known: Iterable[twins.Sketched]
    ) -> set[int]:
        """Returns the positions of a split's `examples` that are twins of known ones."""
        return twins.among_equal(examples, known)

    @abstractmethod
    def read(self) -> Account:
        """Reads every row, and decides what becomes of it."""

    @abstractmethod
    def write(self, account: Account, folder: str) -> Manifest:
        """Writes the shards, and returns the manifest that describes them."""

    def summary(self, manifest: Manifest) -> str:
        """Returns what follows the splits' sizes in the message to the user."""
        return manifest_writer.count_of_labels(manifest)


class PackedExamples(Examples[SettingsT]):
    """For light examples of one record each, which one process reads. Their values wait in a file."""

    noun = "example"

    @abstractmethod
    def rows_of(self, source: int) -> Iterator[tuple[Row, bytes]]:
        """Yields every row of one of the listing's sources with its value. Each has a digest or a problem."""

    @abstractmethod
    def record(self, row: Row, value: bytes, label_ids: Mapping[str, int]) -> bytes:
        """Returns a row's record."""

    def account_for(self, by_source: Sequence[list[Row]]) -> Account:
        """Deduplicates and splits the rows."""
        return accounting.assign_splits(list(itertools.chain(*by_source)), self.listing, self.options)

    def read(self) -> Account:
        refuse_too_many_rows(self.listing, self.noun)
        self._pack = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        weakref.finalize(self, self._pack.close)
        by_source = []
        with progress.meter(f"Reading {self.noun}s", self.listing.rows()):
            for index, source in enumerate(self.listing.sources):
                rows = [self._packed(row, value) for row, value in self.rows_of(index)]
                refuse_difference(source.location, source.rows or 0, len(rows), "reading")
                by_source.append(rows)
        return self.account_for(by_source)

    def _packed(self, row: Row, value: bytes) -> Row:
        progress.advance(rejected=bool(row.problem))
        return row if row.problem else row.but(offset=self._pack.tell(), size=self._pack.write(value))

    def value_of(self, row: Row) -> bytes:
        self._pack.seek(row.offset)
        return self._pack.read(row.size)

    def write(self, account: Account, folder: str) -> Manifest:
        manifest = manifest_writer.plan(self.listing, account, self.options)
        label_ids = {label: index for index, label in enumerate(manifest.labels)}
        with progress.meter("Writing records", manifest.written):
            for name, split in manifest.splits.items():
                records = (self.record(row, self.value_of(row), label_ids) for row in account.splits[name])
                for shard in split.shards:
                    write_records(f"{folder}/{shard.file}", itertools.islice(records, shard.records))
                    progress.advance(shard.records)
        return manifest


def refuse_too_many_rows(listing: Listing, noun: str) -> None:
    if listing.rows() > MAX_PACKED_ROWS:
        raise RegraftError(
            f"The data has {listing.rows():,} {noun}s, over the limit of {MAX_PACKED_ROWS:,}. Use a part."
        )


def preprocess(
    kind: type[Examples],
    listing: Listing,
    out: str,
    options: CommonSettings,
    backbone: str = "",
    refuse: Callable[[Account], None] | None = None,
    rejects_dir: str = "",
) -> Manifest:
    """Writes the shards, the lists of the rows that were left out and, last, the manifest.

    Args:
        kind: The task's.
        listing: The data.
        out: The folder to write.
        options: The task's settings.
        backbone: For a task that needs one.
        refuse: Raises for data that cannot be trained on, before anything is written.
        rejects_dir: The folder that lists the rejected rows if there are too many. By default, `out`.
    """
    outputs.refuse_outputs_inside(listing.locations(), out)
    doubts.refuse(listing.doubts(), options)
    with outputs.staged(out, Manifest.FILE, shared=kind.need_shared_folder(listing, options, out)) as staging:
        workspace = Workspace(f"{staging}/scratch", backbone, out)
        examples = kind(listing, options, workspace)
        account = examples.read()
        manifest_writer.refuse_too_many_rejections(account, options, rejects_dir or out)
        problems = Problems()
        with problems.collect():
            doubts.refuse(account.doubts, options)
        if refuse:
            with problems.collect():
                refuse(account)
        problems.raise_any()
        manifest = examples.write(account, staging)
        storage.remove_folder(workspace.scratch)
        if listing.corrections:
            corrections.Corrections(corrections=listing.corrections).write(staging)
        manifest_writer.finish(account, manifest, staging)
    manifest_writer.announce(manifest, examples.summary(manifest))
    return manifest
