"""Decides what becomes of each input row: written to a split, a duplicate, or rejected."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.errors import RegraftError, some
from regraft.records import splitting
from regraft.records.manifest import Rejection
from regraft.settings import PreprocessOptions
from regraft.text import printable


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


@dataclass(frozen=True)
class Account:
    splits: dict[str, list[Row]]  # each in the order of writing
    duplicates: list[tuple[Row, Row]]  # a copy, and the row written in its place
    rejections: list[Rejection]
    labels: list[str]
    warnings: list[str]


def settle(rows: Sequence[Row], options: PreprocessOptions) -> Account:
    """Accounts for rows that have been read, so that each has a digest or a problem."""
    given = {row.split for row in rows if row.split}
    shares = splitting.shares(options.split, given)
    splits: dict[str, list[Row]] = {
        name: [] for name in (*splitting.SPLITS, splitting.UNSPLIT) if name in shares or name in given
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
        first, *others = sorted(group, key=lambda row: (row.split != splitting.TEST, not row.split, row.name))
        if any(row.split != first.split for row in others):
            straddling.append(first.name)
        split = first.split or splitting.assign(digest, options.split_seed, shares)
        splits[split] += [first, *others] if options.keep_duplicates else [first]
        if not options.keep_duplicates:
            duplicates += [(row, first) for row in others]

    for members in splits.values():
        members.sort(key=lambda row: (splitting.position(row.digest, options.split_seed), row.name))
    labels = sorted({row.label for members in splits.values() for row in members})
    warnings = _coverage_warnings(splits, {row.label for row in rows if row.label})
    if straddling:
        warnings.append(f"Copies in several splits were kept only in the held-out one: {some(straddling)}.")
    rejections = [
        Rejection(file=printable(row.name), label=row.label, reason=printable(row.problem))
        for row in sorted(rejected, key=lambda row: row.name)
    ]
    duplicates.sort(key=lambda pair: pair[0].name)
    return Account(splits, duplicates, rejections, labels, [printable(text) for text in warnings])


def _conflict(row: Row, group: list[Row]) -> str:
    other = next(other for other in group if other.label != row.label)
    return f'identical to {other.name}, which is labelled "{other.label}"'


def _coverage_warnings(splits: dict[str, list[Row]], labels: set[str]) -> list[str]:
    return [
        f"The {name} split has no examples of: {some(sorted(missing), 20)}."
        for name, members in splits.items()
        if (missing := labels - {row.label for row in members})
    ]


def refuse_too_many_rejections(account: Account, rows: int, max_rejected: float, full_list: str) -> None:
    count = len(account.rejections)
    if count > max(1, max_rejected * rows + 1e-9) or count == rows:
        examples = "".join(f"  {item.file}: {item.reason}\n" for item in account.rejections[:10])
        raise RegraftError(
            f"{count:,} of {rows:,} rows were rejected, over the limit of {max_rejected * 100:g}%:\n"
            f"{examples}All are listed in {full_list}.\nMend or remove them, or raise --max-rejected."
        )


def refuse_untrainable(account: Account, options: PreprocessOptions) -> None:
    """Stops a run whose data could not give a model and an honest score."""
    written = sum(map(len, account.splits.values()))
    if empty := [name for name in splitting.SPLITS if not account.splits.get(name)]:
        smallest = min(splitting.shares(options.split).values())
        # With this many, the chance that a split stays empty is under 1%.
        needed = max(math.ceil(5 / smallest), 2 * written)
        raise RegraftError(
            f"With {written:,} usable examples, the {' and the '.join(empty)} split came out empty.\n"
            f"Splits go by a hash of each example, so --split {options.split} needs about {needed:,}. "
            "Add data, or hold out more with --split 60/20/20."
        )
    if len({row.label for row in account.splits[splitting.TRAIN]}) < 2:
        raise RegraftError("The train split holds only one class. Add examples of at least one more.")
