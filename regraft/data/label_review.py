"""Adds to a classifier's account all that is doubtful about its labels."""

import dataclasses
from collections.abc import Callable, Iterable

from regraft import progress
from regraft.data import corrections, label_checks
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.data.rows import Row


def reviewed(account: Account, listing: Listing, rows: Callable[[], Iterable[Row]]) -> Account:
    """Returns the account with its sources' warnings and its objections. `rows` gives every row."""
    examples = {
        (split, label): n for split in account.splits for label, n in account.per_label(split).items()
    }
    objections, doubts = label_checks.find_impossible(examples)
    if listing.corrections:
        review = corrections.review(listing.corrections, rows())
        progress.note(review.note)
        doubts += review.warnings
        objections += review.objections
    warnings = [*(text for source in listing.sources for text in source.warnings), *doubts, *account.warnings]
    objections = [text for source in listing.sources for text in source.objections] or objections
    return dataclasses.replace(account, warnings=warnings, label_errors=objections)
