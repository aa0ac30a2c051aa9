"""regraft count --by-label and --expect: counts each class, and reconciles records with a list."""

import collections
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Sequence

from regraft import storage
from regraft.data import label_names, label_sets
from regraft.data.listing import Source
from regraft.data.reasons import Code, code_of, problem_in
from regraft.data.row_counts import refuse_difference
from regraft.data.rows import Row
from regraft.data.tables.labels import problem_of
from regraft.data.unlabelled import splits_without_labels
from regraft.errors import RegraftError, join_first
from regraft.records import shard_files, tf_example
from regraft.records.count import FileCount
from regraft.records.manifest import Manifest, format_accounting
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import fingerprints
from regraft.tasks.images.data.readers import list_columns, record_schema, tfrecords
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.images.settings import ImageSettings

_NO_LABEL = "(no label)"


class LabelReader:
    """Reads each record's label and nothing else, so the records need not be images."""

    def __init__(self, paths: Sequence[str], options: ImageSettings) -> None:
        files = [file for path in paths for file in shard_files.find_files(storage.resolve(path), path)]
        data = ImagePath("", join_first(paths), options)
        sample = tfrecords.first_records(files, data.display_name)
        self._labels = record_schema.infer_labels(sample, data)
        folder = os.path.dirname(files[0])
        beside = "" if self._labels.text_key else label_names.file_beside(folder, self._labels.key)
        self._source = Source(location=data.display_name, folder=folder, about="")
        if names_file := options.label_names or beside:
            self._source = label_names.with_names(self._source, names_file, options.encoding)

    def __call__(self, record: bytes) -> tuple[str, int | None]:
        try:
            return self._labels.read(tf_example.decode(record))
        except ValueError as error:
            has_several = code_of(problem_in(error)) == Code.SEVERAL_LABELS
            return ("(several labels)" if has_several else _NO_LABEL), None

    def totals(self, files: Sequence[FileCount]) -> dict[str, int]:
        """Returns the number of records of each class, by name."""
        counts: collections.Counter = sum((file.labels for file in files), collections.Counter())
        rows = [Row("", "", label, count, source_id=number) for (label, number), count in counts.items()]
        totals: collections.Counter[str] = collections.Counter()
        for row in label_names.apply_names(rows, self._source):
            for label in label_sets.members(row.label) or [_NO_LABEL]:
                totals[label] += row.size
        return dict(sorted(totals.items()))


def reconcile(total: int, manifest: Manifest | None, expected: Sequence[str], options: ImageSettings) -> str:
    """Returns an equation from the rows of the `expected` lists to `total` records, or raises."""
    lists = [ImagePath(storage.resolve(name), name, options) for name in expected]
    if missing := [data.display_name for data in lists if not data.is_file]:
        raise RegraftError(f"--expect {missing[0]} is neither a number nor a file. Check the path.")
    listed = Spool(row for data in lists for row in _names_and_labels(data, with_unlabelled=True))
    if len(listed) != (manifest.rows if manifest else total):  # a split without labels may be left out
        listed = Spool(row for data in lists for row in _names_and_labels(data, with_unlabelled=False))
    difference = f"{join_first(expected)} lists {len(listed):,} rows, but there are {total:,} records"
    if manifest:
        if manifest.rows != len(listed):
            raise RegraftError(
                f"{difference}, made from other data: {manifest.accounting()}.\n"
                "Run preprocess again. If they came from several lists, give --expect for each."
            )
        if manifest.rows_fingerprint != fingerprints.of_long_value(sorted_on_disk(listed)):
            raise RegraftError(
                f"{join_first(expected)} has as many rows as the records were made from, "
                "but other names or labels.\nRun preprocess again."
            )
        return manifest.accounting()
    if total == len(listed):
        return f"{total:,} rows = {total:,} records"
    if total > len(listed):
        raise RegraftError(
            f"{difference}: {total - len(listed):,} too many.\nLook for shards of an earlier run."
        )
    return _explain_gap(total, len(listed), expected, options, difference)


def _names_and_labels(data: ImagePath, with_unlabelled: bool) -> Iterable[tuple[str, str]]:
    """Returns a list's rows. Its images are looked for only to tell rows from comments, and may be absent."""
    columns, _ = list_columns.read_columns(data)
    rows = ((columns.split_of(cells) or "", problem_of(columns, cells)) for _, cells in columns.rows)
    left_out = {} if with_unlabelled else splits_without_labels(rows)
    if columns.commented:
        with contextlib.suppress(RegraftError):
            return ((file.name, file.label) for file in list_images(data.path, options=data.options).files)
    kept = (cells for _, cells in columns.rows if columns.split_of(cells) not in left_out)
    return (
        (list_columns.name_of(columns, cells, data), list_columns.label_of(columns, cells)) for cells in kept
    )


def _repeats(keys: Iterable[tuple[str, str]]) -> int:
    return sum(key == following for key, following in itertools.pairwise(sorted_on_disk(keys)))


def _explain_gap(
    total: int, rows: int, expected: Sequence[str], options: ImageSettings, difference: str
) -> str:
    """Reads the images, to see which rows another program may have left out of its records."""
    from regraft.tasks.images.data.scan import scan_listing

    with tempfile.TemporaryDirectory() as scratch:
        try:
            listings = [list_images(name, options=options) for name in expected]
        except RegraftError as error:
            raise RegraftError(f"{difference}, and the images cannot be read to see why.\n{error}") from None
        read = Spool(row for listing in listings for row in scan_listing(listing, scratch))
    refuse_difference(join_first(expected), rows, len(read), "reading")
    usable = Spool(row for row in read if not row.problem)
    rejected = len(read) - len(usable)
    copies = _repeats((row.digest, row.label) for row in usable)
    repeats = _repeats((row.path, row.label) for row in usable)
    for duplicates in (0, repeats, copies):
        if total == rows - rejected - duplicates:
            return format_accounting(rows, total, duplicates, rejected)
    raise RegraftError(
        f"{difference}: {rows - total:,} too few. That is not explained by its {rejected:,} unusable rows, "
        f"with or without its {copies:,} duplicates.\n"
        "See them with regraft check, or write the records again."
    )
