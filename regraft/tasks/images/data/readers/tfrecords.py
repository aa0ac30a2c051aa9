"""The reader for TFRecords, whose layout is inferred from the first few."""

import collections
import itertools
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from regraft import storage
from regraft.classification.records import GROUP
from regraft.data import label_names, split_columns
from regraft.data.listing import MISSING_FILE, ListedFile, Source
from regraft.data.row_counts import Tally
from regraft.data.rows import Row
from regraft.data.sources.paths import SourceListing
from regraft.data.splits import TRAIN, in_file_name
from regraft.errors import RegraftError, join_first, plural
from regraft.parallel import ordered_map
from regraft.records import count, shard_files, tf_example
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import holds_records, read_records
from regraft.storage import urls
from regraft.tasks.images.data.readers import record_schema, unsupported
from regraft.tasks.images.data.readers.base import ImagePath
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, Example
from regraft.tasks.images.data.records import FORMAT

SHARDED = True

_SAMPLE_RECORDS = 32
_SAMPLE_BYTES = 64 << 20
_TFDS_INFO = "dataset_info.json"


def matches(data: ImagePath) -> bool:
    """Accepts a file, a folder or a pattern. A damaged shard is recognised by its name."""
    if data.is_file:
        is_named = shard_files.is_named_like_records(storage.file_name(data.path))
        return holds_records(data.path) or (is_named and not data.is_archive)
    if data.is_folder:
        has_images = any("/" in entry.name and IMAGE_NAME.search(entry.name) for entry in data.images)
        return not has_images and bool(_shards(data))
    return bool(storage.glob(data.path)) and any(map(holds_records, _shards(data)[:20]))


def _shards(data: ImagePath) -> list[str]:
    if not data.is_folder:
        return shard_files.find_files(data.path, data.display_name)
    if Manifest.is_in(data.path):
        return [f"{data.path}/{shard.file}" for shard in Manifest.read(data.path).shards()]
    Manifest.refuse_unfinished(data.path)
    return [f"{data.path}/{name}" for name in shard_files.select(data.path, (e.name for e in data.entries))]


def list_files(data: ImagePath) -> SourceListing:
    """Lists the shards, with the splits that their names give, and finds the label names beside them."""
    files = _shards(data)
    if (
        files and storage.is_file(files[0]) and not holds_records(files[0])
    ):  # other shards are named like TFRecords too
        unsupported.refuse_files(data.display_name, os.path.dirname(files[0]), [os.path.basename(files[0])])
    if data.is_folder and Manifest.is_in(data.path):
        count.verify(data.path)
        if data.options.multi_label is None and Manifest.read(data.path).multi_label:
            data = replace(data, options=data.options.model_copy(update={"multi_label": True}))
    if data.is_folder or len(files) > 1:
        shard_files.refuse_broken_sets(files)
    # os.path.commonpath would break a bucket's //.
    folder = data.path if data.is_folder else os.path.dirname(os.path.commonprefix(files))  # noqa: RUF071
    listed = []
    splits = collections.defaultdict(list)
    for file in files:
        name = file.removeprefix(folder).lstrip("/")
        entry = storage.stat(file) or MISSING_FILE
        listed.append(ListedFile(name, "", in_file_name(name), entry.size, entry.version))
        splits[listed[-1].split].append(file)
    sample = first_records(splits.get(TRAIN) or files, data.display_name)
    first_folder = os.path.dirname(files[0])
    layout = record_schema.infer_layout(sample, data, is_tfds=_TFDS_INFO in storage.names_in(first_folder))
    warnings = split_columns.warnings(layout.group_key, data.options)
    if Manifest.is_in(first_folder) and layout.image_key == FORMAT.data:
        # Only some of its records may have a group.
        group_key = layout.group_key if data.options.group_column else GROUP
        layout = layout.model_copy(update={"digest_key": FORMAT.digest, "group_key": group_key})
    for split, members in splits.items():
        sets = shard_files.shard_sets(members)
        if split and not any(next(read_records(file), None) is not None for file in members):
            raise RegraftError(
                f"The {split} records are all empty: {join_first(sets or members)}. "
                "Write them again, or remove them."
            )
        if len(sets) > 1:
            warnings.append(
                f"Several sets of shards were read as one split: {join_first(map(os.path.basename, sets))}. "
                "To leave one out, name the others by a pattern."
            )
    about = f"TFRecords in {plural(len(files), 'file')}; {layout.describe()}"
    source = Source(
        location=folder,
        folder=folder,
        about=about,
        layout=layout.model_dump(),
        warnings=warnings,
        shards=len(files),
        multi_label=layout.labels.multi_label,
    )
    if not layout.labels.text_key and not data.options.label_names:
        key = layout.labels.key
        if names_file := label_names.file_beside(first_folder, key) or label_names.file_beside(folder, key):
            source = label_names.with_names(source, names_file, data.options.encoding)
    return SourceListing(source, listed, len(data.entries) - len(files) if data.is_folder else 0)


def read(
    files: Sequence[Row],
    layout: dict | None,
    positions: Container[int] | None = None,
    tally: Tally | None = None,
) -> Iterator[Example]:
    """Yields the example in each record. A split in the file's name overrides the record's."""
    schema = record_schema.Layout.model_validate(layout)

    def parse(numbered: tuple[int, bytes]) -> Example:
        position, record = numbered
        return record_schema.parse(record, schema, with_image=positions is None or position in positions)

    for file in files:
        path = urls.remember(file.path)  # an error would name it
        records = enumerate((tally or Tally()).counting(file.name, read_records(path)))
        examples = ordered_map(parse, records) if positions is None else map(parse, records)
        for number, (row, image) in enumerate(examples, start=1):
            where = f"{file.name}, record {number}"
            split = file.split or split_columns.split_in(schema.split_key, row.split, where)
            yield row.but(split=split, where=where), image


def first_records(files: Sequence[str], display_name: str) -> list[record_schema.Features]:
    """Returns the features of the first few records."""
    sample = []
    size = 0
    for record in itertools.islice(itertools.chain.from_iterable(map(read_records, files)), _SAMPLE_RECORDS):
        sample.append(record)
        if (size := size + len(record)) > _SAMPLE_BYTES:
            break
    if not sample:
        raise RegraftError(
            f"{display_name} holds no records: {len(files):,} files, all empty. Write them again."
        )
    try:
        return [tf_example.decode(record) for record in sample]
    except ValueError:
        raise RegraftError(
            f"{display_name} holds records that are not tf.train.Example, so they can only be counted."
        ) from None


def side_files(folder: str) -> list[str]:
    """Returns the names of the files in a folder of TFRecords that describe their labels."""
    return [*label_names.files_beside(folder), *{_TFDS_INFO}.intersection(storage.names_in(folder))]
