"""manifest.json: which files make up a set of records, and what became of every input row."""

import collections
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import Field

from regraft import storage
from regraft.errors import RegraftError, plural
from regraft.records.streaming import ShardReader, Span
from regraft.settings.reading import Reading
from regraft.storage import outputs
from regraft.storage.documents import Document, Value

# The splits of the examples that are out of scope, and so have no label. They are no part of "all".
NONE_VALIDATION, NONE_TEST = NONE_SPLITS = ("none-validation", "none-test")
# With --classes, the split of the examples that have no label yet. Nor is this.
UNLABELLED_SPLIT = "unlabelled"
SPLITS_APART = (*NONE_SPLITS, UNLABELLED_SPLIT)
# Stands for two splits, as "all" does for every one.
UNTESTED = "train and validation"


def parts_of(split: str, splits: Collection[str]) -> list[str]:
    """Returns those of `splits` that a name stands for."""
    if split not in ("all", UNTESTED):
        return [split]
    left_out = (*SPLITS_APART, "test") if split == UNTESTED else SPLITS_APART
    return [name for name in splits if name not in left_out]


class Shard(Value):
    file: str
    records: int


class Split(Value):
    records: int
    shards: list[Shard]
    per_label: dict[str, int]
    examples: int  # fewer than the records if an example takes several

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        return cls(
            records=sum(split.records for split in splits),
            shards=[shard for split in splits for shard in split.shards],
            per_label=sum((collections.Counter(split.per_label) for split in splits), collections.Counter()),
            examples=sum(split.examples for split in splits),
        )

    def spans(self, start: int = 0, stop: int | None = None) -> list[Span]:
        """Returns where the records from `start` up to `stop` lie. By default, every shard whole."""
        spans = []
        first = 0
        for shard in self.shards:
            end = shard.records if stop is None else min(stop - first, shard.records)
            if (begin := max(start - first, 0)) < end or (stop is None and not start):
                spans.append(Span(shard.file, shard.records, begin, end))
            first += shard.records
        return spans


class ShardedDocument(Document):
    """Describes a folder of shards. Readers go by this list and never by a pattern.

    In version 2, an example may have any number of labels. In version 3, it is a pair of texts.
    Version 4 has `NONE_SPLITS`, and version 5 a list of classes or `tested_apart`.
    """

    LATEST_VERSION: ClassVar[int] = 5

    task: str
    labels: list[str]
    splits: dict[str, Split]
    multi_label: bool = Field(default=False, exclude_if=lambda multi_label: not multi_label)
    # Whether the data is so small that a head is scored by cross-validation, and then fitted on all of it.
    cross_validated: bool = Field(default=False, exclude_if=lambda cross_validated: not cross_validated)
    # Whether such data has the user's own test split, which then is kept out of that.
    tested_apart: bool = Field(default=False, exclude_if=lambda tested_apart: not tested_apart)
    # The user's columns that the results carry. Their cells are in the index of examples.
    kept: list[str] = Field(default=[], exclude_if=lambda kept: not kept)

    @property
    def in_scope(self) -> dict[str, Split]:
        return {name: split for name, split in self.splits.items() if name not in SPLITS_APART}

    @property
    def pool(self) -> str:
        """The split that a cross-validated head is fitted on."""
        return UNTESTED if self.tested_apart else "all"

    def split(self, name: str) -> Split:
        """Returns a split. That called "all" is every split in scope, one after another."""
        if name in ("all", UNTESTED) and name not in self.splits:
            return Split.joined([self.splits[part] for part in parts_of(name, self.splits)])
        if name not in self.splits or not self.splits[name].records:
            raise RegraftError(
                f"The {self.HOLDS} have no {name} examples. Preprocess with a --split that has them."
            )
        return self.splits[name]

    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def records(self, folder: str, split: str) -> Iterator[bytes]:
        return ShardReader(folder).read(self.split(split).spans())


class Rejection(Value):
    """An input row that was left out, and why."""

    file: str
    label: str
    reason: str
    where: str = ""  # the line of a list, or the record of a file
    kept: dict[str, str] | None = Field(default=None, exclude=True)

    def line(self) -> str:
        where = "" if self.where in self.file else f"{self.where}: "
        return f"{where}{self.file}: {self.reason}"


@dataclass(frozen=True, slots=True)
class TwinPair:
    """A row of near_duplicates.csv. An example that was left out has no split."""

    file: str
    split: str
    like: str
    its_split: str
    similarity: float


class Leaks(Value):
    """What was done to keep twins and groups on one side of every split."""

    twins: int = 0  # the examples that have one
    sets: int = 0
    moved: int = 0  # to the split of their twins
    left_out: int = 0  # as their twins are held out
    left_out_by_group: int = 0

    def notes(self) -> list[str]:
        """Says what was found and done."""
        notes = []
        if self.twins:
            done = f"{self.moved:,} moved to their twins' split, {self.left_out:,} left out"
            notes.append(f"{self.twins:,} twins in {plural(self.sets, 'set')} ({done})")
        if self.left_out_by_group:
            notes.append(
                f"{plural(self.left_out_by_group, 'example')} of held-out groups, left out of training"
            )
        return notes


class Manifest(ShardedDocument):
    FILE: ClassVar[str] = "manifest.json"
    HOLDS: ClassVar[str] = "records"

    rows: int
    written: int
    duplicates: int
    rejected: int
    ignored: int
    # Of the examples' content, labels and splits; not of where or when the files were saved.
    fingerprint: str
    # Of the names and labels that were listed, so that count can recognize the list.
    rows_fingerprint: str
    source_ids: dict[str, int]  # the number that each label had in the user's data, where it had one
    settings: dict[str, Any]
    warnings: list[str]
    first_rejections: list[Rejection]
    notes: list[str] = Field(default=[], exclude_if=lambda notes: not notes)  # for the report
    counts: dict[str, int] = Field(default={}, exclude_if=lambda counts: not counts)  # the task's own
    leaks: Leaks = Field(default=Leaks(), exclude_if=lambda leaks: leaks == Leaks())
    first_twins: list[TwinPair] = Field(default=[], exclude_if=lambda pairs: not pairs)  # for the report
    reading: Reading = Field(default=Reading(), exclude_if=lambda reading: reading == Reading())

    @classmethod
    def refuse_unfinished(cls, folder: str) -> None:
        """Fails on a killed run's folder, whose complete sets of shards could pass for all the data."""
        if not storage.is_web(folder) and cls.FILE in outputs.written_in(folder) and not cls.is_in(folder):
            raise RegraftError(f"{folder} is unfinished: it has no {cls.FILE}. Run preprocess again.")

    @property
    def slice_by(self) -> list[str]:
        return [name for name in self.reading.names("slice_by") if name in self.kept]

    def accounting(self) -> str:
        """Returns the sum that accounts for every row, as text."""
        return format_accounting(self.rows, self.written, self.duplicates, self.rejected)


def format_accounting(rows: int, written: int, duplicates: int, rejected: int) -> str:
    return f"{rows:,} rows = {written:,} written + {plural(duplicates, 'duplicate')} + {rejected:,} rejected"


def format_ignored(files: int) -> str:
    """Returns what follows the accounting where some files were not rows."""
    return f"; {plural(files, 'other file')} ignored" if files else ""
