"""What becomes of one row, given only its copies. No other row matters, so any machine can decide it."""

import functools
from collections.abc import Iterator, Sequence

from regraft.data import label_sets, splits
from regraft.data.reasons import Code, Reason
from regraft.data.rows import Original, Row
from regraft.data.unlabelled import UNLABELLED

_shares = functools.cache(lambda split, supplied: splits.shares(split, supplied.split()))


def resolve_copies(copies: Sequence[Row]) -> Iterator[Row]:
    """Takes all the rows with one hash. Marks all but one as copies, or all as rejected if labels differ.

    Where an example may have several labels, it gets those of all its copies in the split that wins.
    A copy with another annotation than the one that is kept is rejected.
    One with a label is kept before one without.
    """
    if len(copies) == 1:
        yield copies[0]
        return
    copies = sorted(copies, key=lambda row: row.number)
    # The held-out copy wins, so that the user's test set stays whole.
    ranked = sorted(
        copies, key=lambda row: (row.split != splits.TEST, not row.split, _is_bare(row), row.name)
    )
    reason = Reason(f"identical to {ranked[0].name}, which is marked otherwise", Code.CONFLICTING_LABELS)
    yield from (row.but(problem=reason) for row in ranked if row.annotation != ranked[0].annotation)
    ranked = [row for row in ranked if row.annotation == ranked[0].annotation]
    copies = [row for row in copies if row.annotation == ranked[0].annotation]
    labelled = [row for row in copies if not _is_bare(row)]
    if label_sets.is_set(copies[0].label):
        merged = label_sets.union(row.label for row in copies if row.split == ranked[0].split)
        ranked = [row.but(label=merged) for row in ranked]
    elif rival := next((row for row in labelled if row.label != labelled[0].label), None):
        for row in copies:
            other = rival if row.label == labelled[0].label else labelled[0]
            yield row.but(
                problem=Reason(
                    f'identical to {other.name}, which is labelled "{other.label}"', Code.CONFLICTING_LABELS
                )
            )
        return
    first, *others = ranked
    yield first
    for row in others:
        yield row.but(original=Original(first.name, first.split, first.group, row.split != first.split))


def _is_bare(row: Row) -> bool:
    return row.label == UNLABELLED


def with_split(row: Row, split: str, seed: int) -> Row:
    """Gives a row its split, by the percentages in `split`. A copy gets its original's."""
    leader = row.original or row
    shares = _shares(split, row.supplied)
    return row.but(split=leader.split or splits.assign(leader.group or row.digest, seed, shares))


def position(row: Row, seed: int) -> float:
    """Returns where a row comes among the records, from 0 to 1. Copies come together."""
    return splits.shuffle_key(row.digest or row.name.encode(errors="replace").decode(), seed)


def order(row: Row, seed: int) -> tuple[float, str, bool, int]:
    """Returns the key that the records are sorted by."""
    return position(row, seed), row.name, bool(row.original), row.number


def destination(row: Row, keep_duplicates: bool) -> str:
    """Returns the split that a row is written to, or "" if it is left out."""
    return "" if row.problem or (row.original and not keep_duplicates) else row.split
