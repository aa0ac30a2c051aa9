"""regraft count's questions about what records hold: their labels, and whether they match a list."""

import collections
import os
import tempfile
from collections.abc import Sequence

from regraft import storage
from regraft.data.accounting import Row
from regraft.data.listing import Source
from regraft.data.tables.header import cell
from regraft.errors import RegraftError, join_first
from regraft.records import shard_files, tf_example
from regraft.records.count import FileCount
from regraft.records.manifest import Manifest, equation
from regraft.settings import SourceOptions
from regraft.storage import fingerprints
from regraft.tasks.images.sources import label_names, list_images, lists, record_schema, tfrecords
from regraft.tasks.images.sources.base import DataPath

_NO_LABEL = "(no label)"


class Labelling:
    """Reads labels alone, so the records need not be images."""

    def __init__(self, paths: Sequence[str], options: SourceOptions) -> None:
        files = [file for typed in paths for file in shard_files.find_files(storage.resolve(typed), typed)]
        data = DataPath("", join_first(paths), options)
        sample = tfrecords.first_records(files, data.display_name)
        self._labels = record_schema.infer_labels(sample, data)
        folder = os.path.dirname(files[0])
        beside = "" if self._labels.text_key else label_names.file_beside(folder, self._labels.key)
        self._source = Source(location=data.display_name, folder=folder, about="")
        if names_file := options.label_names or beside:
            self._source = label_names.with_names(self._source, names_file)

    def __call__(self, record: bytes) -> tuple[str, int | None]:
        try:
            return self._labels.read(tf_example.decode(record))
        except ValueError as error:
            return ("(several labels)" if "several" in str(error) else _NO_LABEL), None

    def totals(self, files: Sequence[FileCount]) -> dict[str, int]:
        found: collections.Counter = sum((file.labels for file in files), collections.Counter())
        rows = [Row("", "", label, count, source_id=number) for (label, number), count in found.items()]
        totals: collections.Counter[str] = collections.Counter()
        for row in label_names.named(rows, self._source):
            totals[row.label] += row.size
        return dict(sorted(totals.items()))


def reconcile(total: int, manifest: Manifest | None, expected: Sequence[str], options: SourceOptions) -> str:
    """Says how the lists' rows come to the total, or fails."""
    listed = []
    for typed in expected:
        if not storage.is_file(path := storage.resolve(typed)):
            raise RegraftError(f"--expect {typed} is neither a number nor a file. Check the path.")
        found, _ = lists.read_columns(DataPath(path, typed, options))
        listed += [(cell(cells, found.input), lists.label_of(found, cells)) for _, cells in found.rows]
    difference = f"{join_first(expected)} lists {len(listed):,} rows, but there are {total:,} records"
    if manifest:
        if manifest.rows != len(listed):
            raise RegraftError(
                f"{difference}, made from other data: {manifest.accounting()}.\n"
                "Run preprocess again. If they came from several lists, give --expect for each."
            )
        if manifest.rows_fingerprint != fingerprints.of_values(sorted(listed)):
            raise RegraftError(
                f"{join_first(expected)} has as many rows as the records were made from, "
                f"but other names or labels.\n"
                "Run preprocess again."
            )
        return manifest.accounting()
    if total == len(listed):
        return f"{total:,} rows = {total:,} records"
    if total > len(listed):
        raise RegraftError(
            f"{difference}: {total - len(listed):,} too many.\nLook for shards of an earlier run."
        )
    return _explained(total, len(listed), expected, options, difference)


def _explained(
    total: int, rows: int, expected: Sequence[str], options: SourceOptions, difference: str
) -> str:
    """Another program wrote the records, so the images are read to see what it may have left out."""
    from regraft.tasks.images.data.scan import scan_listing

    with tempfile.TemporaryDirectory() as scratch:
        try:
            listings = [list_images(typed, options=options) for typed in expected]
        except RegraftError as error:
            raise RegraftError(f"{difference}, and the images cannot be read to see why.\n{error}") from None
        read = [row for listing in listings for row in scan_listing(listing, scratch, keep=False)[0]]
    usable = [row for row in read if not row.problem]
    rejected = rows - len(usable)
    copies = len(usable) - len({(row.digest, row.label) for row in usable})
    repeats = len(usable) - len({(row.path, row.label) for row in usable})
    for duplicates in (0, repeats, copies):
        if total == rows - rejected - duplicates:
            return equation(rows, total, duplicates, rejected)
    raise RegraftError(
        f"{difference}: {rows - total:,} too few. That is not explained by its {rejected:,} "
        f"unusable rows, with "
        f"or without its {copies:,} duplicates.\nSee them with regraft check, or write the records again."
    )
