"""Lists existing TFRecords, and works out their layout from the first few."""

import collections
import itertools
import os
from collections.abc import Sequence

from regraft import storage
from regraft.data.listing import ListedFile, Source
from regraft.data.splits import TRAIN, in_file_name
from regraft.errors import RegraftError, join_first
from regraft.records import count, shard_files
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import read_records
from regraft.settings import SourceOptions
from regraft.tasks.images.sources import label_names, record_schema

_SAMPLE_RECORDS = 32
_SAMPLE_BYTES = 64 << 20


def in_folder(folder: str, names: Sequence[str]) -> list[str]:
    if Manifest.is_in(folder):
        count.verify(folder)
        return [f"{folder}/{shard.file}" for shard in Manifest.read(folder).shards()]
    Manifest.refuse_unfinished(folder)
    return [f"{folder}/{name}" for name in shard_files.among(folder, names)]


def first_records(files: Sequence[str], shown: str) -> list[record_schema.Features]:
    sample, size = [], 0
    for record in itertools.islice(itertools.chain.from_iterable(map(read_records, files)), _SAMPLE_RECORDS):
        sample.append(record)
        if (size := size + len(record)) > _SAMPLE_BYTES:
            break
    if not sample:
        raise RegraftError(f"{shown} holds no records: {len(files):,} files, all empty. Write them again.")
    return record_schema.decoded(sample, shown)


def read(
    files: Sequence[str], shown: str, options: SourceOptions, unlabelled: bool, folder: str = ""
) -> tuple[Source, list[ListedFile]]:
    if folder or len(files) > 1:
        shard_files.refuse_broken_sets(files)
    folder = folder or os.path.dirname(os.path.commonprefix(list(files)))  # noqa: RUF071  (commonpath would break gs://)
    names = [file.removeprefix(folder).lstrip("/") for file in files]
    splits = collections.defaultdict(list)
    for name, file in zip(names, files, strict=True):
        splits[in_file_name(name)].append(file)
    layout = record_schema.find(first_records(splits.get(TRAIN) or files, shown), shown, options, unlabelled)
    for split, members in splits.items():
        if split and not any(next(read_records(file), None) is not None for file in members):
            pattern = join_first(shard_files.shard_sets(members) or members)
            raise RegraftError(
                f"The {split} records are all empty: {pattern}. Write them again, or remove them."
            )
    home = os.path.dirname(files[0])
    if "dataset_info.json" in storage.names_in(home):
        layout = layout.model_copy(
            update={"labels": layout.labels.model_copy(update={"minus_one_is_none": True})}
        )
    source = Source(
        location=folder,
        folder=folder,
        about=f"TFRecords in {len(files):,} file{'s' * (len(files) > 1)}; {layout.describe()}",
        layout=layout.model_dump(),
        warnings=[
            f"Several sets of shards were read as one split: {join_first(map(os.path.basename, sets))}. "
            "To leave one out, name the others by a pattern."
            for members in splits.values()
            if len(sets := shard_files.shard_sets(members)) > 1
        ],
    )
    if not layout.labels.text_key and not options.label_names:
        beside = label_names.file_beside(home, layout.labels.key) or label_names.file_beside(
            folder, layout.labels.key
        )
        source = label_names.with_names(source, beside) if beside else source
    entries = [storage.stat(file) or storage.FileInfo("", 0, "missing") for file in files]
    return source, [
        ListedFile(name, "", in_file_name(name), entry.size, entry.version)
        for name, entry in zip(names, entries, strict=True)
    ]
