"""Adds to a classifier's account all that is doubtful about its labels."""

import collections
import dataclasses
import difflib
from collections.abc import Callable, Collection, Iterable, Mapping

from regraft import progress
from regraft.data import corrections, label_checks, label_sets
from regraft.data.accounting import Account
from regraft.data.doubts import of_kind
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.errors import RegraftError, join_first
from regraft.escaping import printable
from regraft.records.manifest import NONE_SPLITS
from regraft.settings.data import DoubtKind

_FEW = 20


def with_unknown_names(account: Account, listing: Listing, rows: Callable[[], Iterable[Row]]) -> Account:
    """Adds a doubt for each class that a flag names and that no row has, which may be misspelt."""
    if not listing.named_labels:
        return account
    given = {label for row in rows() for label in (row.label, row.former_label)}
    present = set(label_sets.members(label_sets.union(given)))
    if NONE_SPLITS & account.splits.keys():
        present.add(listing.reading.settings["none_label"])
    findings = (
        f'{flag} names "{name}", which no example has. The labels are: {join_first(account.labels, 20)}.'
        for name, flag in listing.named_labels.items()
        if name not in present
    )
    return dataclasses.replace(
        account, doubts=[*account.doubts, *of_kind(DoubtKind.UNKNOWN_NAMES, *findings)]
    )


def reviewed(account: Account, listing: Listing, rows: Callable[[], Iterable[Row]]) -> Account:
    """Returns the account with its sources' warnings and its labels' doubts. `rows` gives every row."""
    # Where the hash splits a few examples, it is luck which classes a split gets.
    is_by_luck = account.cross_validated or (
        account.written < _FEW and not any(row.supplied for row in rows())
    )
    examples = collections.Counter[tuple[str, str]]()
    for split, totals in account.totals.items():
        examples.update({("" if is_by_luck else split, label): n for label, n in totals.per_label.items()})
    counts = sum((totals.per_label for totals in account.totals.values()), collections.Counter[str]())
    if classes := listing.reading.classes:
        _refuse_unlisted(counts, classes)
        # The list settles what the classes are.
        examples.clear()
        counts.clear()
    doubts, warnings = label_checks.find_impossible(examples)
    doubts += label_checks.find_misspelt(counts)
    warnings += map(printable, label_checks.find_suspect(counts))
    if listing.corrections:
        review = corrections.review(listing.corrections, rows())
        progress.note(review.note)
        warnings += [] if classes else review.warnings
        doubts += of_kind(DoubtKind.UNUSED_CORRECTIONS, *review.objections)
    warnings = [*(text for source in listing.sources for text in source.warnings), *warnings]
    return dataclasses.replace(
        account, warnings=[*warnings, *account.warnings], doubts=[*account.doubts, *doubts]
    )


def _refuse_unlisted(counts: Mapping[str, int], classes: Collection[str]) -> None:
    def described(label: str) -> str:
        near = difflib.get_close_matches(label, classes, n=1)
        return f'"{label}" ({counts[label]:,}' + (f'; is it "{near[0]}"?)' if near else ")")

    if unlisted := sorted(counts.keys() - set(classes)):
        listed = printable(join_first(map(described, unlisted[:20])))
        raise RegraftError(
            f"Some examples have labels that --classes lacks: {listed}.\n"
            "Spell them as it does, or add them to it. If that column holds no labels, add an empty one "
            "called label."
        )
