"""Adds to a classifier's account all that is doubtful about its labels."""

import collections
import dataclasses
from collections.abc import Callable, Iterable

from regraft import progress
from regraft.data import corrections, label_checks
from regraft.data.accounting import Account
from regraft.data.doubts import of_kind
from regraft.data.listing import Listing
from regraft.data.rows import Row
from regraft.escaping import printable
from regraft.settings.data import DoubtKind

_FEW = 20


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
    doubts, warnings = label_checks.find_impossible(examples)
    doubts += label_checks.find_misspelt(counts)
    warnings += map(printable, label_checks.find_suspect(counts))
    if listing.corrections:
        review = corrections.review(listing.corrections, rows())
        progress.note(review.note)
        warnings += review.warnings
        doubts += of_kind(DoubtKind.UNUSED_CORRECTIONS, *review.objections)
    warnings = [*(text for source in listing.sources for text in source.warnings), *warnings]
    return dataclasses.replace(
        account, warnings=[*warnings, *account.warnings], doubts=[*account.doubts, *doubts]
    )
