"""The files of a set of shards: how many records each gets, how they are found, and whether all are there."""

import collections
import math
import os
import re
from collections.abc import Iterable, Sequence

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.records.manifest import Shard
from regraft.records.tfrecord import holds_records
from regraft.settings import RecordOptions

_SHARD_NAME = re.compile(r"(?P<stem>.*?)(?P<index>\d{1,6})-of-(?P<count>\d{1,6})(?P<suffix>\D*)")
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?|tf_record|tfr)\b|\d{2}-of-\d{2}", re.IGNORECASE)
# What writers leave beside their shards, some under the shards' own names.
_SIDECAR = re.compile(
    r"(^|/)(\.|discarded-data)|\.(txt|csv|jsonl?|pbtxt|pb|md|idx|index|crc|jpe?g|png)$|_index\.json",
    re.IGNORECASE,
)
_MAX_SNIFFED = 2_000

_SHARD_BYTES = 100_000_000
_MAX_SHARDS = 99_999


def is_named_like_records(name: str) -> bool:
    return bool(_RECORD_NAME.search(os.path.basename(name))) and not _SIDECAR.search(name)


def select(folder: str, names: Iterable[str]) -> list[str]:
    """Selects the files that are named like TFRecords or start with a record. A corrupt shard is kept."""
    candidates = [name for name in names if not _SIDECAR.search(name)]
    unnamed = [name for name in candidates if not is_named_like_records(name)]
    if len(unnamed) > _MAX_SNIFFED and not any(holds_records(f"{folder}/{name}") for name in unnamed[:20]):
        return [name for name in candidates if is_named_like_records(name)]
    return [name for name in candidates if is_named_like_records(name) or holds_records(f"{folder}/{name}")]


def find_files(path: str, display_name: str) -> list[str]:
    """Expands a file, a folder or a glob to TFRecord files. Errors call it `display_name`."""
    if storage.is_file(path):
        return [path]
    if storage.is_folder(path):
        if names := select(path, (entry.name for entry in storage.walk(path))):
            return [f"{path}/{name}" for name in names]
        raise RegraftError(f"{display_name} holds no TFRecord files. Check the path.")
    if files := [file for file in storage.glob(path) if not _SIDECAR.search(os.path.basename(file))]:
        return files
    raise RegraftError(f"No file matches {display_name}. Check the path or pattern.")


def shard_sets(files: Iterable[str]) -> list[str]:
    """Returns a glob for each -of-N set among the files."""
    matches = ((os.path.dirname(file), _SHARD_NAME.fullmatch(os.path.basename(file))) for file in files)
    return sorted(
        {os.path.join(folder, f"{m['stem']}*-of-{m['count']}{m['suffix']}") for folder, m in matches if m}
    )


def refuse_broken_sets(files: Sequence[str]) -> None:
    """Fails if a file's -of-N set lacks a member in its folder, or is mixed with an earlier run's."""
    present = collections.defaultdict(set)
    for folder in {os.path.dirname(file) for file in files}:
        names = map(storage.file_name, files) if storage.is_web(folder) else storage.names_in(folder)
        for shard in filter(None, map(_SHARD_NAME.fullmatch, names)):
            present[folder, shard["stem"], shard["count"], shard["suffix"]].add(int(shard["index"]))
    seen: dict[tuple[str, str], str] = {}
    for file in files:
        if not (match := _SHARD_NAME.fullmatch(storage.file_name(file))):
            continue
        folder = os.path.dirname(file)
        stem, _, count, suffix = match.groups()
        total = int(count)
        indices = present[folder, stem, count, suffix]
        first = int(total in indices and 0 not in indices)  # some writers count from 1
        if len(indices) < total:
            missing = [str(index) for index in range(first, first + total) if index not in indices]
            raise RegraftError(
                f"{folder}/{stem}*-of-{count}{suffix} lacks shard {join_first(missing)} of its {total}.\n"
                "Copy or write the whole set again."
            )
        if (other := seen.setdefault((folder, stem), count + suffix)) != count + suffix:
            raise RegraftError(
                f"{folder} holds two sets of {stem}*: -of-{other} and -of-{count}{suffix}. One is probably "
                f'left from an earlier run.\nRemove it, or name one set, like "{folder}/{stem}*-of-{other}".'
            )


def plan_shards(split: str, records: int, total_bytes: int, options: RecordOptions) -> list[Shard]:
    """Returns the name and size of each shard of a split. Unless set, shards hold about 100 MB."""
    if not records:
        return []
    if size := options.records_per_shard:
        sizes = [min(size, records - start) for start in range(0, records, size)]
    else:
        count = options.shards or min(records, max(1, math.ceil(total_bytes / _SHARD_BYTES)))
        sizes = [records // count + (index < records % count) for index in range(count)]
    if len(sizes) > _MAX_SHARDS:
        raise RegraftError(
            f"The {split} split would need over {_MAX_SHARDS:,} shards. Raise --records-per-shard."
        )
    suffix = ".tfrecord.gz" if options.compression == "gzip" else ".tfrecord"
    ending = f"-of-{len(sizes):05}{suffix}"
    return [Shard(file=f"{split}-{index:05}{ending}", records=size) for index, size in enumerate(sizes)]
