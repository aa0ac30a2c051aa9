"""Writes the manifest of a folder of records, and the lists of the rows that were left out."""

import heapq
import operator
from typing import BinaryIO

from regraft import progress, storage
from regraft.data import doubts, kept_columns, refusals
from regraft.data.accounting import Account
from regraft.data.example_index import ExampleIndex
from regraft.data.listing import Listing
from regraft.data.row_counts import refuse_difference
from regraft.errors import RegraftError, plural
from regraft.escaping import write_csv
from regraft.records.count import count_files
from regraft.records.manifest import NONE_SPLITS, Manifest, Split, TwinPair, format_ignored
from regraft.records.shard_files import plan_shards
from regraft.settings import RecordOptions
from regraft.storage import fingerprints, outputs

LISTS = ("rejected.csv", "duplicates.csv", "near_duplicates.csv", "repaired.csv")
REJECTED, DUPLICATES, NEAR_DUPLICATES, REPAIRED = LISTS
_REPORTED_TWINS = 12
# Apart from rejected.csv, which belongs to whatever complete output the folder holds.
_FAILED_RUN_LIST = "rejected-in-failed-run.csv"


def _write_rejected(file: BinaryIO, account: Account) -> None:
    rows = (((item.file, item.label, item.reason, item.where), item.kept) for item in account.rejections)
    write_csv(file, *kept_columns.table(("file", "label", "reason", "where"), rows, account.kept))


def refuse_too_many_rejections(account: Account, options: RecordOptions, folder: str) -> None:
    """Raises if too many rows were rejected, after writing a list of them to the folder."""
    try:
        refusals.refuse_too_many_rejections(account, options.max_rejected, f"{folder}/{_FAILED_RUN_LIST}")
    except RegraftError:
        with outputs.adding_file(folder, _FAILED_RUN_LIST) as file:
            _write_rejected(file, account)
        raise


def plan(listing: Listing, account: Account, options: RecordOptions) -> Manifest:
    """Returns the manifest of the account's rows."""
    splits = {
        name: Split(
            records=account.totals[name].records,
            examples=len(rows),
            shards=plan_shards(name, account.totals[name].records, account.totals[name].size, options),
            per_label=account.per_label(name),
        )
        for name, rows in account.splits.items()
    }
    settings = options.only(RecordOptions).model_dump(
        exclude={"beam"} if options.allow else {"beam", "allow"}
    )
    written = (pair for pair in account.separation.pairs if pair.split and pair.its_split)
    contents = {name: ((row.digest, row.label) for row in rows) for name, rows in account.splits.items()}
    classes = listing.reading.classes
    version = 4 if splits.keys() & NONE_SPLITS else 2 if account.multi_label else 1
    return Manifest(
        format_version=5 if classes or account.tested_apart else version,
        kept=account.kept,
        task=listing.task,
        multi_label=account.multi_label,
        labels=account.labels,
        splits=splits,
        rows=account.rows,
        written=account.written,
        duplicates=len(account.duplicates),
        rejected=len(account.rejections),
        ignored=listing.ignored,
        fingerprint=fingerprints.of_long_value(
            contents | ({"classes": iter(classes.items())} if classes else {})
        ),
        rows_fingerprint=listing.fingerprint_of_rows(),
        source_ids=account.source_ids,
        settings=settings | {"split": options.percentages},
        warnings=[*doubts.allowed(account.doubts, options), *account.warnings],
        notes=account.notes,
        cross_validated=account.cross_validated,
        tested_apart=account.tested_apart,
        leaks=account.separation.leaks,
        first_twins=heapq.nsmallest(_REPORTED_TWINS, written, key=lambda pair: pair.similarity),
        reading=listing.reading,
        first_rejections=list(account.rejections[:20]),
    )


def _verify(account: Account, manifest: Manifest, folder: str) -> None:
    """Reads the shards back, since neither a task nor Beam's counters can vouch for what was written."""
    account.verify()
    names = sorted({shard.file for shard in manifest.shards()} & set(storage.names_in(folder)))
    counts = count_files([f"{folder}/{name}" for name in names])
    held = {name: file.records for name, file in zip(names, counts, strict=True)}
    for shard in manifest.shards():
        refuse_difference(shard.file, shard.records, held.get(shard.file, 0), "writing", "record")
    for name, split in manifest.splits.items():
        records = sum(held.get(shard.file, 0) for shard in split.shards)
        what = f"The {name} split"
        refuse_difference(what, split.records, records, "sharding", "record")
        refuse_difference(what, len(account.splits[name]), min(split.examples, records), "sharding")
    examples = sum(split.examples for split in manifest.splits.values())
    refuse_difference("The splits", account.written, examples, "sharding")


def finish(account: Account, manifest: Manifest, folder: str) -> None:
    """Counts the shards' records, then writes the lists, the index of examples and last the manifest."""
    _verify(account, manifest, folder)
    with storage.open_write(f"{folder}/{REJECTED}") as file:
        _write_rejected(file, account)
    with storage.open_write(f"{folder}/{DUPLICATES}") as file:
        copies = zip(account.copies(), (row.kept for row in account.duplicates), strict=True)
        write_csv(file, *kept_columns.table(("file", "identical_to"), copies, account.kept))
    with storage.open_write(f"{folder}/{NEAR_DUPLICATES}") as file:
        write_csv(
            file, TwinPair.__slots__, map(operator.attrgetter(*TwinPair.__slots__), account.separation.pairs)
        )
    ExampleIndex.write_for(account, folder)
    manifest.write(folder)


def count_of_labels(manifest: Manifest) -> str:
    count = len(manifest.labels)
    return (
        f"{plural(count, 'label')}, any number to an example"
        if manifest.multi_label
        else f"{count:,} {'class' if count == 1 else 'classes'}"
    )


def announce(manifest: Manifest, about: str) -> None:
    """Reports the counts and warnings to the user. `about` follows the splits' sizes."""
    sizes = ", ".join(f"{name} {split.examples:,}" for name, split in manifest.splits.items())
    progress.note(manifest.accounting() + format_ignored(manifest.ignored))
    progress.note(f"{sizes}; {about}")
    for note in manifest.notes:
        progress.note(note)
    for warning in manifest.warnings:
        progress.note(f"Warning: {warning}")
