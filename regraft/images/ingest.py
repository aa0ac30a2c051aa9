"""The preprocess step: image files to sharded TFRecords.

Two Beam passes do the reading: one decodes and hashes every file, one writes the shards. Only
references pass between them, so no pixels are shuffled and bad data fails before any is written.
"""

import collections
import dataclasses
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator

import apache_beam as beam

from regraft import fingerprints, outputs, progress, storage
from regraft.beam import pipeline
from regraft.errors import RegraftError
from regraft.images import decoding, records
from regraft.listing import Listing
from regraft.parallel import batched, ordered_map
from regraft.records import accounting
from regraft.records.accounting import Account, Row
from regraft.records.framing import write_records
from regraft.records.manifest import Manifest, Split
from regraft.records.sharding import plan_shards
from regraft.settings import PreprocessOptions
from regraft.text import csv_bytes

_ROWS_PER_CHUNK = 256
_REJECTED = "rejected.csv"
# Apart from rejected.csv, which belongs to whatever complete output the folder holds.
_REJECTED_ON_FAILURE = "rejected-in-failed-run.csv"


def preprocess(
    listing: Listing, out: str, options: PreprocessOptions, for_training: bool = False, lists: str = ""
) -> Manifest:
    """Writes shards, rejected.csv, duplicates.csv and, last, the manifest.

    With `for_training`, data that could not give a model and a score is refused. If too many rows are
    rejected, they are listed in `lists`, or else in `out`.
    """
    outputs.refuse_outputs_inside(listing.roots, out)
    failure_list = f"{lists or out}/{_REJECTED_ON_FAILURE}"
    with outputs.staged(out, Manifest.FILE) as staging:
        scratch = f"{staging}/scratch"
        rows = _inspect(_rows(listing), scratch)
        account = accounting.settle(rows, options)
        rejected = csv_bytes(
            ("file", "label", "reason"), ((r.file, r.label, r.reason) for r in account.rejections)
        )
        try:
            accounting.refuse_too_many_rejections(account, len(rows), options.max_rejected, failure_list)
        except RegraftError:
            outputs.add_file(lists or out, _REJECTED_ON_FAILURE, rejected)
            raise
        if for_training:
            accounting.refuse_untrainable(account, options)
        manifest = _plan(listing, account, options)
        _write_shards(account, manifest, scratch, staging)
        shutil.rmtree(scratch)
        storage.write_bytes(f"{staging}/{_REJECTED}", rejected)
        copies = ((copy.name, kept.name) for copy, kept in account.duplicates)
        storage.write_bytes(f"{staging}/duplicates.csv", csv_bytes(("file", "identical_to"), copies))
        manifest.write(staging)
    sizes = ", ".join(f"{name} {split.records:,}" for name, split in manifest.splits.items())
    progress.note(f"{manifest.accounting()}; {manifest.ignored:,} other files ignored")
    progress.note(f"{len(manifest.labels):,} classes; {sizes}")
    for warning in manifest.warnings:
        progress.note(f"Warning: {warning}")
    return manifest


def _rows(listing: Listing) -> Iterator[Row]:
    for file in listing.files:
        # Names from separate folders could clash, so those of a held-out folder say which it is.
        name = f"{file.split}/{file.name}" if file.root else file.name
        yield Row(f"{listing.roots[file.root]}/{file.name}", name, file.label, file.size, file.split)


def _save_rows(path: str, rows: Iterable[Row]) -> str:
    storage.write_bytes(path, json.dumps([dataclasses.astuple(row) for row in rows]).encode())
    return path


def _load_rows(path: str) -> list[Row]:
    return [Row(*fields) for fields in json.loads(storage.read_bytes(path))]


def _inspect(rows: Iterable[Row], scratch: str) -> list[Row]:
    groups = list(batched(rows, _ROWS_PER_CHUNK))
    chunks = [_save_rows(f"{scratch}/rows-{index}", group) for index, group in enumerate(groups)]
    with progress.meter("Decoding images", sum(map(len, groups))), pipeline() as running:
        _ = running | beam.Create(chunks) | "Inspect" >> beam.Map(_inspect_chunk)
    return [row for chunk in chunks for row in _load_rows(f"{chunk}.inspected")]


def _inspect_chunk(chunk: str) -> None:
    _save_rows(f"{chunk}.inspected", ordered_map(_inspect_row, _load_rows(chunk)))


def _inspect_row(row: Row) -> Row:
    try:
        if not row.label:
            return dataclasses.replace(row, problem="not in a class folder; move it into one")
        data = decoding.read_file(row.path)
        decoding.decode(data)
        return dataclasses.replace(row, digest=fingerprints.of_bytes(data))
    except decoding.UnreadableImageError as error:
        return dataclasses.replace(row, problem=str(error))
    finally:
        progress.advance()


def _plan(listing: Listing, account: Account, options: PreprocessOptions) -> Manifest:
    splits = {
        name: Split(
            records=len(rows),
            shards=plan_shards(name, len(rows), sum(row.size for row in rows), options),
            per_label=dict(sorted(collections.Counter(row.label for row in rows).items())),
        )
        for name, rows in account.splits.items()
    }
    contents = {name: [(row.digest, row.label) for row in rows] for name, rows in account.splits.items()}
    return Manifest(
        task=listing.task,
        labels=account.labels,
        splits=splits,
        rows=len(listing.files),
        written=sum(split.records for split in splits.values()),
        duplicates=len(account.duplicates),
        rejected=len(account.rejections),
        ignored=listing.ignored,
        fingerprint=fingerprints.of_values(contents),
        settings=options.model_dump(include=set(PreprocessOptions.model_fields)),
        warnings=account.warnings,
        first_rejections=account.rejections[:20],
    )


def _write_shards(account: Account, manifest: Manifest, scratch: str, staging: str) -> None:
    plans = []
    for name, split in manifest.splits.items():
        rows = iter(account.splits[name])
        plans += [_save_rows(f"{scratch}/{s.file}", itertools.islice(rows, s.records)) for s in split.shards]
    ids = {label: index for index, label in enumerate(manifest.labels)}
    with progress.meter("Writing records", manifest.written), pipeline() as running:
        _ = running | beam.Create(plans) | "Write" >> beam.Map(_write_shard, staging, ids)


def _write_shard(plan: str, staging: str, ids: dict[str, int]) -> None:
    def to_record(row: Row) -> bytes:
        try:
            data = decoding.read_file(row.path)
        except decoding.UnreadableImageError:
            data = b""
        if fingerprints.of_bytes(data) != row.digest:
            raise RegraftError(
                f"{row.path} changed while it was being read. Run again once the data is at rest."
            )
        progress.advance()
        return records.encode(row, ids[row.label], decoding.normalise(data, known_good=True))

    write_records(f"{staging}/{os.path.basename(plan)}", ordered_map(to_record, _load_rows(plan)))
