"""The account of every input row: written to a split, a duplicate, or rejected."""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from regraft.data import deduplication, label_sets, twins
from regraft.data.account_warnings import LabelWarnings
from regraft.data.doubts import Doubt
from regraft.data.label_sets import JOINER
from regraft.data.listing import Listing
from regraft.data.reasons import Code, code_of
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.data.separation import Separation, inseparable, separate
from regraft.data.splits import FOLDS, SMALL_DATA, SPLITS, TRAIN, UNSPLIT, shares
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.records.manifest import Rejection, format_accounting
from regraft.settings import RecordOptions
from regraft.settings.data import AUTO_SPLIT, DoubtKind
from regraft.spool import Spool, sorted_on_disk


@dataclass
class SplitTotals:
    per_label: collections.Counter[str] = field(default_factory=collections.Counter)
    size: int = 0  # in bytes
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
    faults: Sequence[Rejection] = ()  # the rejections that count towards --max-rejected
    rejected_per_class: collections.Counter[str] = field(default_factory=collections.Counter)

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
        return sorted({label for totals in self.totals.values() for label in totals.per_label})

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


def assign_splits(
    rows: Sequence[Row], listing: Listing, options: RecordOptions, has_classes: bool = True
) -> Account:
    """Rejects, deduplicates, splits and orders rows that fit in memory. `data.transforms` does it on Beam.

    Args:
        rows: Each has a digest or a problem.
        listing: The data that they were read from, with the rows of each source counted.
        options: The split's percentages and seed, and whether to keep duplicates.
        has_classes: Whether the labels are classes, each of which every split should have.

    Returns:
        What became of every row.
    """
    refuse_difference(join_first(listing.locations()), listing.rows(), len(rows), "reading")
    supplied = set() if options.split == "none" else {row.split for row in rows} - {""}
    named = " ".join(supplied)
    decided = list[Row]()
    copies = collections.defaultdict[str, list[Row]](list)
    for number, row in enumerate(rows):
        row = row.but(number=number, supplied=named, split=row.split if supplied else "")
        (decided if row.problem else copies[row.digest]).append(row)
    for row in itertools.chain.from_iterable(map(deduplication.resolve_copies, copies.values())):
        is_written = not row.problem and (options.keep_duplicates or not row.original)
        decided.append(
            deduplication.with_split(row, options.percentages, options.split_seed) if is_written else row
        )
    decided.sort(key=lambda row: deduplication.order(row, options.split_seed))
    separation = separate(lambda: decided, twins.with_equal_sketches, options)
    separated = (separation.applied(row, options.keep_duplicates) for row in decided)
    return account_of(separated, supplied, separation, listing, options, has_classes)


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
        listing: As for `assign_splits`, like `options` and `has_classes`.
    """
    expected = {*supplied, *shares(options.percentages, supplied)}
    splits = {name: Spool[Row]() for name in (*SPLITS, UNSPLIT) if name in expected}
    totals = {name: SplitTotals() for name in splits}
    rejected = Spool[Row]()
    duplicates = Spool[Row]()
    warnings = LabelWarnings()
    for row in rows:
        warnings.see(row, split := deduplication.destination(row, options.keep_duplicates))
        if not split:
            (rejected if row.problem else duplicates).append(row)
            continue
        splits[split].append(row)
        for label in label_sets.members(row.label):
            totals[split].per_label[label] += 1
        totals[split].multi_label |= label_sets.is_set(row.label)
        totals[split].size += row.size
        if row.source_id is not None:  # which a corrected row lacks
            totals[split].source_ids[row.label] = row.source_id
    faults = Spool(row for row in rejected if code_of(row.problem) != Code.WOULD_LEAK)
    cross_validated = options.split == AUTO_SPLIT and not supplied and _is_small(splits.values(), separation)
    per_label = {name: split.per_label for name, split in totals.items()}
    in_all = sum(per_label.values(), collections.Counter[str]())
    blank_doubts, blank_warnings = warnings.blank(in_all, options.max_rejected)
    return Account(
        listing.rows(),
        dict(splits),
        Spool(_by_name(duplicates)),
        Spool(map(_rejection, _by_name(rejected))),
        totals,
        [*blank_warnings, *warnings.messages(per_label, has_classes and not cross_validated)],
        [*listing.doubts(), *separation.doubts, *blank_doubts],
        separation.leaks.notes(),
        collections.Counter(code_of(row.problem) for row in faults),
        separation,
        cross_validated,
        Spool(map(_rejection, _by_name(faults))),
        _per_class(faults if has_classes else ()),
    )


def _is_small(splits: Collection[Sequence[Row]], separation: Separation) -> bool:
    """Tells whether there are too few examples for a test split, and yet enough to fill the folds."""
    if sum(map(len, splits)) >= SMALL_DATA:
        return False
    examples = ((row.digest, (row.original or row).group) for rows in splits for row in rows)
    sizes = collections.Counter(inseparable(examples, separation.links))
    return len(sizes) >= 2 * FOLDS and max(sizes.values()) * FOLDS <= 2 * sizes.total()


def _per_class(rejected: Iterable[Row]) -> collections.Counter[str]:
    labelled = (row for row in rejected if row.label and code_of(row.problem) != Code.SEVERAL_LABELS)
    return collections.Counter(label for row in labelled for label in label_sets.members(row.label))


def _by_name(rows: Iterable[Row]) -> Iterable[Row]:
    return sorted_on_disk(rows, lambda row: (row.name, row.number))


def _rejection(row: Row) -> Rejection:
    file, reason, where = map(printable, (row.name, row.problem, row.where))
    return Rejection(file=file, label=label_sets.shown(row.label), reason=reason, where=where)


def refuse_too_many_rejections(account: Account, max_rejected: float, full_list: str) -> None:
    """Raises if over `max_rejected` of the rows, or of a class, were rejected. `full_list` lists them."""

    def is_over(count: int, rows: int) -> bool:
        return count > max(1, max_rejected * rows + 1e-9)

    count = len(account.faults)
    if is_over(count, account.rows) or count == account.rows:
        what = f"{count:,} of {account.rows:,} rows were rejected"
        shown = list(account.faults[:10])
    else:
        written = sum((totals.per_label for totals in account.totals.values()), collections.Counter[str]())
        sizes = {label: (lost, lost + written[label]) for label, lost in account.rejected_per_class.items()}
        if not (classes := {label: size for label, size in sorted(sizes.items()) if is_over(*size)}):
            return
        counts = join_first(f'{lost:,} of {rows:,} "{label}"' for label, (lost, rows) in classes.items())
        what = f"Of some classes, too many rows were rejected: {counts}"
        theirs = (item for item in account.faults if {item.label, *item.label.split(JOINER)} & {*classes})
        shown = list(itertools.islice(theirs, 10))
    examples = "".join(f"  {item.line()}\n" for item in shown)
    first = f". The first is {shown[0].line()}" if shown else ""
    listed = f":\n{examples}All are listed in {full_list}" if full_list else first
    raise RegraftError(
        f"{what}, over the limit of {max_rejected * 100:g}%{listed}.\n"
        f"Fix or remove them, or raise --max-rejected.{_advice_on_labels(account)}"
    )


def _advice_on_labels(account: Account) -> str:
    codes = Code.NO_LABEL, Code.SEVERAL_LABELS, Code.CONFLICTING_LABELS
    is_likely = 2 * sum(account.reasons[code] for code in codes) > len(account.faults)
    return f"\n{label_sets.ADVICE}" if is_likely and not account.multi_label else ""


def refuse_untrainable(account: Account, options: RecordOptions) -> None:
    """Raises if the train, validation or test split is empty."""
    needed_splits = [TRAIN] if account.cross_validated else SPLITS
    if not (empty := [name for name in needed_splits if not account.splits.get(name)]):
        return
    if account.separation.leaks.left_out > len(account.splits[TRAIN]):
        raise RegraftError(
            f"The {' and the '.join(empty)} split came out empty, as {account.separation.leaks.left_out:,} "
            "examples are twins of held-out ones, and were left out.\nGive all the data as DATA, to be split "
            f"with its twins together. To score on twins all the same, give --allow {DoubtKind.TWINS}."
        )
    for copy in account.duplicates:
        if (copy.split or TRAIN) in empty and (kept := copy.original) and kept.split not in ("", copy.split):
            raise RegraftError(
                f"The {copy.split or TRAIN} data is all in the {kept.split} data too, and an example counts "
                "in only one split.\nGive it once; a split left out is carved from the training data."
            )
    # With this many, the chance that a split stays empty is under 1%.
    needed = math.ceil(5 / min(shares(options.percentages).values()))
    cause = f"the {' and the '.join(empty)} split came out empty"
    grouped = (row.group for members in account.splits.values() for row in members if row.group)
    if groups := sum(1 for _ in itertools.groupby(sorted_on_disk(grouped))):
        raise RegraftError(
            f"With {groups:,} groups or passages, {cause}.\n"
            f"Each goes whole into one split, so --split {options.percentages} needs about {needed:,}. "
            "Add data, or try --split 60/20/20 or another --split-seed. If the examples of a group are "
            "not alike, give --group-column none."
        )
    raise RegraftError(
        f"With {account.written:,} usable examples, {cause}.\n"
        f"Splits go by a hash of each example, so --split {options.percentages} needs about "
        f"{max(needed, 2 * account.written):,}. Add data, or hold out more with --split 60/20/20."
    )
