"""The account of every input row: written to a split, a duplicate, or rejected."""

import collections
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from regraft.data import deduplication, kept_columns, label_sets
from regraft.data.account_warnings import LabelWarnings
from regraft.data.doubts import Doubt
from regraft.data.listing import Listing
from regraft.data.reasons import BLAMELESS, Code, code_of
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.data.separation import Separation, inseparable
from regraft.data.splits import SMALL_DATA, SPLITS, TEST, UNSPLIT, can_fold, shares
from regraft.escaping import printable
from regraft.records.manifest import (
    NONE_SPLITS,
    SPLITS_APART,
    UNTESTED,
    Rejection,
    format_accounting,
    parts_of,
)
from regraft.settings import RecordOptions
from regraft.settings.data import AUTO_SPLIT
from regraft.spool import Spool, sorted_on_disk


@dataclass
class SplitTotals:
    per_label: collections.Counter[str] = field(default_factory=collections.Counter)
    size: int = 0  # in bytes
    records: int = 0
    source_ids: dict[str, int] = field(default_factory=dict)  # of each label's last row that has one
    multi_label: bool = False


@dataclass(frozen=True)
class Account:
    """What became of every row. Each is in exactly one of `splits`, `duplicates` and `rejections`."""

    rows: int  # as counted in the data, and not the sum of the others
    splits: dict[str, Sequence[Row]]  # each in the order of writing
    duplicates: Sequence[Row]  # by name
    rejections: Sequence[Rejection]  # by name
    totals: dict[str, SplitTotals]
    warnings: list[str]
    doubts: list[Doubt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # figures that are always shown
    reasons: collections.Counter[str] = field(default_factory=collections.Counter)  # the rejections' codes
    separation: Separation = field(default_factory=Separation)
    cross_validated: bool = False  # as in the manifest
    tested_apart: bool = False  # likewise
    classes: Collection[str] = ()  # from --classes
    faults: Sequence[Rejection] = ()  # the rejections that count towards --max-rejected
    rejected_per_class: collections.Counter[str] = field(default_factory=collections.Counter)
    kept: list[str] = field(default_factory=list)  # as in the manifest

    def __post_init__(self) -> None:
        self.verify()

    def verify(self) -> None:
        """Raises unless the written, duplicate and rejected rows add up to those that were counted."""
        accounted = self.written + len(self.duplicates) + len(self.rejections)
        refuse_difference("The data", self.rows, accounted, "deduplicating and splitting")

    @property
    def written(self) -> int:
        return sum(map(len, self.splits.values()))

    @property
    def labels(self) -> list[str]:
        return sorted(
            {label for totals in self.totals.values() for label in totals.per_label}.union(self.classes)
        )

    @property
    def multi_label(self) -> bool:
        return any(totals.multi_label for totals in self.totals.values())

    @property
    def source_ids(self) -> dict[str, int]:
        """The number that each label had in the user's data, where it had one."""
        ids = {
            label: number for totals in self.totals.values() for label, number in totals.source_ids.items()
        }
        return dict(sorted(ids.items()))

    def accounting(self) -> str:
        return format_accounting(self.rows, self.written, len(self.duplicates), len(self.rejections))

    def per_label(self, split: str) -> dict[str, int]:
        return dict(sorted(self.totals[split].per_label.items()))

    def copies(self) -> Iterable[tuple[str, str]]:
        """Yields the name of each duplicate, and of the row that was written in its place."""
        return ((row.name, row.original.name) for row in self.duplicates if row.original)


def account_of(
    rows: Iterable[Row],
    supplied: Collection[str],
    separation: Separation,
    listing: Listing,
    options: RecordOptions,
    has_classes: bool = True,
) -> Account:
    """Adds up rows whose fates are decided, in one pass and in bounded memory.

    Args:
        rows: Those of each split come in the order of its records.
        supplied: The splits that the data names itself.
        separation: What was done to them for twins and groups.
        listing: The data that they were read from, with the rows of each source counted.
        options: The split's percentages, and whether to keep duplicates.
        has_classes: Whether the labels are classes, each of which every split should have.
    """
    expected = {*supplied, *shares(options.percentages, supplied), *SPLITS_APART}
    splits = {name: Spool[Row]() for name in (*SPLITS, UNSPLIT, *SPLITS_APART) if name in expected}
    totals = {name: SplitTotals() for name in splits}
    rejected = Spool[Row]()
    duplicates = Spool[Row]()
    warnings = LabelWarnings()
    slices = {column: set[str]() for column in listing.reading.names("slice_by")}
    for row in rows:
        for column, values in slices.items():
            values.add((row.kept or {}).get(column, ""))
            kept_columns.refuse_many_slices(column, values)
        warnings.see(row, split := deduplication.destination(row, options.keep_duplicates))
        if not split:
            (rejected if row.problem else duplicates).append(row)
            continue
        splits[split].append(row)
        for label in label_sets.members(row.label):
            totals[split].per_label[label] += 1
        totals[split].multi_label |= label_sets.is_set(row.label)
        totals[split].size += row.size
        totals[split].records += row.records
        if row.source_id is not None:  # which a corrected row lacks
            totals[split].source_ids[row.label] = row.source_id
    for name in (name for name in SPLITS_APART if not splits[name]):
        del splits[name], totals[name]
    faults = Spool(row for row in rejected if code_of(row.problem) not in BLAMELESS)
    may_fold = (
        options.split == AUTO_SPLIT and set(supplied) <= {TEST} and splits.keys().isdisjoint(NONE_SPLITS)
    )
    pool = [splits[name] for name in parts_of(UNTESTED if supplied else UNSPLIT, splits)]
    classes = listing.reading.classes
    is_small = sum(map(len, pool)) < SMALL_DATA
    cross_validated = may_fold and is_small and (bool(classes) or _fills_the_folds(pool, separation))
    per_label = {name: split.per_label for name, split in totals.items() if name not in SPLITS_APART}
    in_all = sum(per_label.values(), collections.Counter[str]())
    blank_doubts, blank_warnings = warnings.blank(in_all, options.max_rejected)
    return Account(
        rows=listing.rows(),
        splits=dict(splits),
        duplicates=Spool(_by_name(duplicates)),
        rejections=Spool(map(_rejection, _by_name(rejected))),
        totals=totals,
        warnings=[*blank_warnings, *warnings.messages(per_label, has_classes and not cross_validated)],
        doubts=[*listing.doubts(), *separation.doubts, *blank_doubts],
        notes=separation.leaks.notes(),
        reasons=collections.Counter(code_of(row.problem) for row in faults),
        separation=separation,
        cross_validated=cross_validated,
        tested_apart=cross_validated and bool(supplied),
        classes=classes,
        faults=Spool(map(_rejection, _by_name(faults))),
        rejected_per_class=_per_class(faults if has_classes else ()),
        kept=listing.kept,
    )


def _fills_the_folds(splits: Collection[Sequence[Row]], separation: Separation) -> bool:
    examples = ((row.digest, (row.original or row).group) for rows in splits for row in rows)
    return can_fold(inseparable(examples, separation.links))


def _per_class(rejected: Iterable[Row]) -> collections.Counter[str]:
    labelled = (row for row in rejected if row.label and code_of(row.problem) != Code.SEVERAL_LABELS)
    return collections.Counter(label for row in labelled for label in label_sets.members(row.label))


def _by_name(rows: Iterable[Row]) -> Iterable[Row]:
    return sorted_on_disk(rows, lambda row: (row.name, row.number))


def _rejection(row: Row) -> Rejection:
    file, reason, where = map(printable, (row.name, row.problem, row.where))
    return Rejection(file=file, label=label_sets.shown(row.label), reason=reason, where=where, kept=row.kept)
