"""Reads a listing's texts, and decides what becomes of each row."""

import collections
from collections.abc import Iterator
from typing import BinaryIO

from regraft import progress
from regraft.data import accounting, corrections, label_names, label_review
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.settings import PreprocessOptions
from regraft.tasks.text.data import rows
from regraft.tasks.text.data.records import digest_of


def account_for(listing: Listing, options: PreprocessOptions, pack: BinaryIO) -> Account:
    """Writes the texts to `pack`, a temporary file, from which `text_of` takes them again."""
    by_source = collections.defaultdict[int, list[Row]](list)
    with progress.meter("Reading texts", listing.rows()):
        for index, source in enumerate(listing.sources):
            for row, text in rows.read(listing, index):
                if not row.problem:
                    row = row.but(digest=digest_of(text), offset=pack.tell(), size=pack.write(text.encode()))
                by_source[index].append(row.but(where=""))  # its name says that
                progress.advance(rejected=bool(row.problem))
            refuse_difference(source.location, source.rows or 0, len(by_source[index]), "reading")
    labels = {row.label for own in by_source.values() for row in own}
    named = (label_names.apply_names(own, listing.sources[n], labels) for n, own in by_source.items())
    changes, whole = corrections.by_key(listing.corrections), corrections.with_bars(labels)
    read = [corrections.corrected(row, changes, whole) if changes else row for own in named for row in own]
    return label_review.reviewed(accounting.assign_splits(read, listing, options), listing, lambda: read)


def text_of(row: Row, pack: BinaryIO) -> str:
    pack.seek(row.offset)
    return pack.read(row.size).decode()


def written(account: Account, pack: BinaryIO) -> Iterator[str]:
    return (text_of(row, pack) for own in account.splits.values() for row in own)
