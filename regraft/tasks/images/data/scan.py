"""The first of preprocessing's two Beam passes: reads, decodes and hashes every example.

What cannot cheaply be read twice (a remote file, a record in a compressed shard) is copied to a
pack in the scratch folder, from which the second pass takes it by offset.
"""

import collections
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from regraft import progress, storage
from regraft.data import splits
from regraft.data.accounting import Row, load_rows, save_rows
from regraft.data.beam import beam, count, counters, pipeline
from regraft.data.listing import Listing, Source
from regraft.parallel import batched, ordered_map
from regraft.records.tfrecord import read_records
from regraft.storage import fingerprints
from regraft.tasks.images import decoding
from regraft.tasks.images.sources import label_names, record_schema

_ROWS_PER_CHUNK = 256

Read = tuple[Row, bytes]


def inspect(
    listing: Listing, scratch: str, keep: bool = True, flags: str | None = None
) -> tuple[list[Row], dict[str, int]]:
    """Every row, with a digest or a problem, and Beam's counters. `keep=False` writes no packs."""
    chunks: list[list[str]] = []
    jobs = []
    for index, source in enumerate(listing.sources):
        groups = batched(
            _reachable(_rows(listing, index), f"{scratch}/files-{index}"),
            1 if source.layout else _ROWS_PER_CHUNK,
        )
        chunks.append([save_rows(f"{scratch}/rows-{index}-{n}", group) for n, group in enumerate(groups)])
        jobs += [(chunk, source.layout) for chunk in chunks[-1]]
    total = 0 if any(source.layout for source in listing.sources) else len(listing.files)
    with progress.meter("Reading images", total), pipeline(flags) as running:
        _ = running | beam.Create(jobs) | "Inspect" >> beam.MapTuple(_inspect_chunk, keep=keep)
    counted = counters(running)
    logging.getLogger(__name__).info("Beam counters: %s", counted)
    rows: list[Row] = []
    read = [[row for chunk in group for row in load_rows(f"{chunk}.inspected")] for group in chunks]
    for index, (source, found) in enumerate(zip(listing.sources, read, strict=True)):
        alike = (
            group for other, group in zip(listing.sources, read, strict=True) if other.names == source.names
        )
        if source.layout:
            found = _with_splits(found) if index == 0 else found
            found = _with_unique_names(found)
        found = label_names.named(
            found, source, source.location, (row.label for group in alike for row in group)
        )
        # Names from separate sources could clash, so those of a held-out one say which it is.
        rows += [replace(row, name=f"{row.split}/{row.name}") for row in found] if index else found
    return rows, counted


def _rows(listing: Listing, index: int) -> Iterator[Row]:
    source: Source = listing.sources[index]
    base, shown = source.base(), storage.file_name(source.location)
    for file in listing.files:
        if file.source == index:
            where = f"{shown}, line {file.line}" if file.line else ""
            yield Row(
                file.location(base),
                file.name,
                file.label,
                file.size,
                file.split,
                "",
                file.problem,
                file.group,
                where,
            )


def _reachable(rows: Iterable[Row], scratch: str) -> Iterable[Row]:
    """Workers on other machines cannot read this one's files, such as those of an unpacked archive."""

    def copied(numbered: tuple[int, Row]) -> Row:
        number, row = numbered
        if storage.is_remote(row.path) or row.problem:
            return row
        path = f"{scratch}/{number}/{os.path.basename(row.path)}"
        if storage.is_file(row.path):
            storage.copy(row.path, path)
        return replace(row, path=path)

    return ordered_map(copied, enumerate(rows), storage.CONNECTIONS) if storage.is_remote(scratch) else rows


def _with_splits(rows: list[Row]) -> list[Row]:
    """For splits that are named inside the records, which the listing could not see."""
    return [
        replace(row, split=split)
        for row, split in zip(rows, splits.held_out([r.split for r in rows]), strict=True)
    ]


def _with_unique_names(rows: list[Row]) -> list[Row]:
    counts = collections.Counter(row.name for row in rows)
    return [
        row
        if row.name and counts[row.name] == 1
        else replace(row, name=f"{row.name} ({row.where})" if row.name else row.where)
        for row in rows
    ]


def _inspect_chunk(chunk: str, layout: dict | None, keep: bool = True) -> None:
    rows = load_rows(chunk)
    remote = any(storage.is_remote(row.path) for row in rows)
    if layout:
        read: Iterable[Read] = _records(rows[0], record_schema.Layout.model_validate(layout))
    else:
        read = ordered_map(_fetch, rows, storage.CONNECTIONS) if remote else map(_fetch, rows)
    inspected, pack_path = [], f"{chunk}.pack"
    with storage.open_write(pack_path) as pack:
        for row, data in ordered_map(_decode, read):
            if keep and row.digest and (layout or storage.is_remote(row.path)):
                row = replace(row, path=pack_path, offset=pack.tell())
                pack.write(data)
            inspected.append(row)
            progress.advance(rejected=bool(row.problem))
            count("rows_read", 1)
            count("rows_rejected", bool(row.problem))
    save_rows(f"{chunk}.inspected", inspected)


def _fetch(row: Row) -> Read:
    try:
        return row, b"" if row.problem else decoding.read_file(row.path)
    except decoding.UnreadableImageError as error:
        return replace(row, problem=str(error)), b""


def _records(file: Row, layout: record_schema.Layout) -> Iterator[Read]:
    parsed = ordered_map(lambda record: record_schema.parse(record, layout), read_records(file.path))
    for number, found in enumerate(parsed, start=1):
        row = Row("", found.name, found.label, 0, file.split or found.split, problem=found.problem)
        yield replace(row, where=f"{file.name}, record {number}", source_id=found.source_id), found.image


def _decode(read: Read) -> Read:
    row, data = read
    if row.problem:
        return read
    try:
        image = decoding.decode(data, only_to_check=True)
    except decoding.UnreadableImageError as error:
        return replace(row, problem=str(error)), b""
    remark = decoding.remark(image, os.path.basename(row.path))
    return replace(row, digest=fingerprints.of_bytes(data), size=len(data), remark=remark), data
