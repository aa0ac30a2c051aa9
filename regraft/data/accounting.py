"""Decides what becomes of each input row: written to a split, a duplicate, or rejected."""

import collections
import json
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from regraft import storage
from regraft.data import label_checks
from regraft.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, assign, position, shares
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.records.manifest import Rejection, equation
from regraft.settings import PreprocessOptions


@dataclass(frozen=True, slots=True)
class Row:
    """A reference to one example. `split` is empty until the user or the hash decides it."""

    path: str
    name: str
    label: str
    size: int
    split: str = ""
    digest: str = ""
    problem: str = ""
    group: str = ""  # examples of one group share a split
    where: str = ""  # the line of a list, or the record of a file
    offset: int = -1  # of the example's bytes, where `path` holds many
    source_id: int | None = None  # the label's number in the user's data
    remark: str = ""  # a warning, in which {} stands for the examples that have it


def save_rows(path: str, rows: Iterable[Row]) -> str:
    """For handing rows to a Beam worker by name."""
    fields = operator.attrgetter(*Row.__slots__)
    storage.write_bytes(path, json.dumps(list(map(fields, rows))).encode())
    return path


def load_rows(path: str) -> list[Row]:
    return [Row(*fields) for fields in json.loads(storage.read_bytes(path))]


@dataclass(frozen=True)
class Account:
    splits: dict[str, list[Row]]  # each in the order of writing
    duplicates: list[tuple[Row, Row]]  # a copy, and the row written in its place
    rejections: list[Rejection]
    labels: list[str]
    warnings: list[str]

    @property
    def written(self) -> int:
        return sum(map(len, self.splits.values()))

    @property
    def rows(self) -> int:
        return self.written + len(self.duplicates) + len(self.rejections)

    def accounting(self) -> str:
        return equation(self.rows, self.written, len(self.duplicates), len(self.rejections))

    def per_label(self, split: str) -> dict[str, int]:
        return dict(sorted(collections.Counter(row.label for row in self.splits[split]).items()))


def assign_splits(rows: Sequence[Row], options: PreprocessOptions, coverage: bool = True) -> Account:
    """Each row has a digest or a problem. `coverage` warns of the labels that a split lacks."""
    if options.split == "none":
        rows = [replace(row, split="") if row.split else row for row in rows]
    given = {row.split for row in rows if row.split}
    wanted = shares(options.split, given)
    splits: dict[str, list[Row]] = {
        name: [] for name in (*SPLITS, UNSPLIT) if name in wanted or name in given
    }
    rejected = [row for row in rows if row.problem]
    copies = collections.defaultdict(list)
    for row in rows:
        if not row.problem:
            copies[row.digest].append(row)

    duplicates: list[tuple[Row, Row]] = []
    straddling = []
    for digest, group in copies.items():
        if len({row.label for row in group}) > 1:
            rejected += [replace(row, problem=_conflict(row, group)) for row in group]
            continue
        # The held-out copy wins, so that the user's test set stays whole.
        first, *others = sorted(group, key=lambda row: (row.split != TEST, not row.split, row.name))
        if any(row.split != first.split for row in others):
            straddling.append(first.name)
        split = first.split or assign(first.group or digest, options.split_seed, wanted)
        splits[split] += [first, *others] if options.keep_duplicates else [first]
        if not options.keep_duplicates:
            duplicates += [(row, first) for row in others]

    for members in splits.values():
        members.sort(key=lambda row: (position(row.digest, options.split_seed), row.name))
    labels = sorted({row.label for members in splits.values() for row in members})
    counts = collections.Counter(row.label for members in splits.values() for row in members)
    warnings = [*label_checks.suspicious(counts), *_remarks(rows), *_group_warnings(splits)]
    warnings += coverage * _coverage_warnings(splits, {row.label for row in rows if row.label and row.digest})
    if straddling:
        warnings.append(
            f"Copies in several splits were kept only in the held-out one: {join_first(straddling)}."
        )
    rejections = [
        Rejection(
            file=printable(row.name),
            label=row.label,
            reason=printable(row.problem),
            where=printable(row.where),
        )
        for row in sorted(rejected, key=lambda row: row.name)
    ]
    duplicates.sort(key=lambda pair: pair[0].name)
    return Account(splits, duplicates, rejections, labels, [printable(text) for text in warnings])


def _conflict(row: Row, group: list[Row]) -> str:
    other = next(other for other in group if other.label != row.label)
    return f'identical to {other.name}, which is labelled "{other.label}"'


def _remarks(rows: Sequence[Row]) -> list[str]:
    names = collections.defaultdict(list)
    for row in rows:
        if row.remark:
            names[row.remark].append(row.name)
    return [
        remark.format(f"{len(found):,} ({join_first(sorted(found), 3)})") for remark, found in names.items()
    ]


def _group_warnings(splits: dict[str, list[Row]]) -> list[str]:
    groups = [{row.group for row in members if row.group} for members in splits.values()]
    counts = collections.Counter(group for found in groups for group in found)
    shared = sorted(group for group, count in counts.items() if count > 1)
    return [f"These groups lie in several splits, so scores may be too high: {join_first(shared)}."] * bool(
        shared
    )


def _coverage_warnings(splits: dict[str, list[Row]], labels: set[str]) -> list[str]:
    return [
        f"The {name} split has no examples of: {join_first(sorted(missing), 20)}."
        for name, members in splits.items()
        if (missing := labels - {row.label for row in members})
    ]


def refuse_too_many_rejections(account: Account, max_rejected: float, full_list: str) -> None:
    count, rows = len(account.rejections), account.rows
    if count > max(1, max_rejected * rows + 1e-9) or count == rows:
        examples = "".join(f"  {item.line()}\n" for item in account.rejections[:10])
        listed = f":\n{examples}All are listed in {full_list}" if full_list else ""
        raise RegraftError(
            f"{count:,} of {rows:,} rows were rejected, over the limit of {max_rejected * 100:g}%{listed}.\n"
            "Mend or remove them, or raise --max-rejected."
        )


def refuse_untrainable(account: Account, options: PreprocessOptions) -> None:
    """Stops a run whose data could not give a model and an honest score."""
    written = account.written
    if empty := [name for name in SPLITS if not account.splits.get(name)]:
        for copy, kept in account.duplicates:
            if (copy.split or TRAIN) in empty and kept.split not in ("", copy.split):
                raise RegraftError(
                    f"The {copy.split or TRAIN} data is all in the {kept.split} data too, "
                    f"and an example "
                    "counts in only one split.\n"
                    "Give it once; a split that you leave out is carved from the training data."
                )
        smallest = min(shares(options.split).values())
        # With this many, the chance that a split stays empty is under 1%.
        needed = max(math.ceil(5 / smallest), 2 * written)
        if groups := {row.group for members in account.splits.values() for row in members} - {""}:
            raise RegraftError(
                f"With {len(groups):,} groups or passages, "
                f"the {' and the '.join(empty)} split came out empty.\n"
                f"Each goes whole into one split, so --split {options.split} needs about "
                f"{math.ceil(5 / smallest):,}. Add data, or try --split 60/20/20 or another --split-seed."
            )
        raise RegraftError(
            f"With {written:,} usable examples, the {' and the '.join(empty)} split came out empty.\n"
            f"Splits go by a hash of each example, so --split {options.split} needs about {needed:,}. "
            "Add data, or hold out more with --split 60/20/20."
        )


def refuse_one_class(account: Account) -> None:
    if len(account.per_label(TRAIN)) < 2:
        raise RegraftError("The train split holds only one class. Add examples of at least one more.")
