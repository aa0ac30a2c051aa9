"""Counts records, with every checksum verified."""

import collections
import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from regraft import storage
from regraft.errors import Problems, RegraftError, join_first
from regraft.parallel import ordered_map, process_map
from regraft.records import shard_files
from regraft.records.manifest import Manifest, ShardedDocument
from regraft.records.tfrecord import read_records

_REMEDY = "Run preprocess again."
_MULTIPROCESS_BYTES = 200 << 20
_ROOM_PER_DOWNLOAD = 400 << 20

Labeller = Callable[[bytes], Hashable]


@dataclass(frozen=True)
class FileCount:
    path: str
    records: int
    labels: collections.Counter[Any] = field(default_factory=collections.Counter)


def _count_file(path: str, labeller: Labeller | None = None) -> FileCount | str:
    """Returns a file's count, or else the error message."""
    try:
        if not labeller:
            return FileCount(path, sum(1 for _ in read_records(path)))
        labels = collections.Counter(map(labeller, read_records(path)))
    except RegraftError as error:
        return str(error)
    return FileCount(path, labels.total(), labels)


def count_files(paths: Sequence[str], labeller: Labeller | None = None) -> list[FileCount]:
    """Returns the count of each file, in order. Raises if any is damaged."""
    remote = any(map(storage.is_remote, paths))
    if not remote and not labeller and sum(map(os.path.getsize, paths)) >= _MULTIPROCESS_BYTES:
        results = process_map(_count_file, paths)
    else:
        results = list(
            ordered_map(lambda path: _count_file(path, labeller), paths, _downloads() if remote else None)
        )
    if problems := [problem for problem in results if isinstance(problem, str)]:
        raise RegraftError("\n".join(problems))
    return [count for count in results if isinstance(count, FileCount)]


def _downloads() -> int:
    """Returns how many files to fetch at once. Each lies on the disk while it is counted."""
    return min(8, max(1, shutil.disk_usage(tempfile.gettempdir()).free // _ROOM_PER_DOWNLOAD))


def verify(folder: str) -> dict[str, int]:
    """Returns the number of records in each split. Fails unless the files match the manifest exactly."""
    manifest = Manifest.read(folder)
    _count_listed(folder, manifest)
    return {name: split.records for name, split in manifest.splits.items()}


def verify_files(folder: str, manifest: ShardedDocument, labeller: Labeller | None = None) -> list[FileCount]:
    """Fails unless each listed shard is there, whole, and holds the listed number of records."""
    listed = {f"{folder}/{shard.file}": shard.records for shard in manifest.shards()}
    if missing := sorted({shard.file for shard in manifest.shards()} - set(storage.names_in(folder))):
        raise RegraftError(f"{folder} lacks {join_first(missing)}, which its manifest lists.\n{_REMEDY}")
    counts = count_files(list(listed), labeller)
    for file in counts:
        if file.records != (expected := listed[file.path]):
            raise RegraftError(
                f"{file.path} holds {file.records:,} records, but the manifest says {expected:,}.\n{_REMEDY}"
            )
    return counts


def _count_listed(folder: str, manifest: Manifest, labeller: Labeller | None = None) -> list[FileCount]:
    counts = verify_files(folder, manifest, labeller)
    total = sum(file.records for file in counts)
    adds_up = (
        manifest.rows == manifest.written + manifest.duplicates + manifest.rejected
        and manifest.written == sum(split.examples for split in manifest.splits.values())
        and all(split.records == sum(s.records for s in split.shards) for split in manifest.splits.values())
        and all(split.examples <= split.records for split in manifest.splits.values())
    )
    if not adds_up:
        raise RegraftError(
            f"{folder}/{Manifest.FILE} does not add up: it says {manifest.accounting()}, "
            f"and the shards hold {total:,} records.\n{_REMEDY}"
        )
    return counts


def count(paths: Sequence[str], labeller: Labeller | None = None) -> list[FileCount]:
    """Counts records. A folder that Regraft wrote is also checked against its manifest.

    Args:
        paths: Files, folders and globs, as the user gave them.
        labeller: Returns a record's label, if each label is to be counted too.

    Returns:
        One count for each file.
    """
    counts: dict[str, FileCount] = {}
    unlisted: dict[str, None] = {}
    problems = Problems()
    for name in paths:
        with problems.collect():
            path = storage.resolve(name)
            if Manifest.is_in(path):
                counts |= {file.path: file for file in _count_listed(path, Manifest.read(path), labeller)}
            else:
                Manifest.refuse_unfinished(path)
                unlisted |= dict.fromkeys(shard_files.find_files(path, name))
    problems.raise_any()
    # One shard may be counted alone; any more could pass for the total of their set.
    if list(unlisted) != [storage.resolve(paths[0])]:
        shard_files.refuse_broken_sets(list(unlisted))
    counts |= {file.path: file for file in count_files(list(unlisted), labeller)}
    return list(counts.values())


def manifest_of(files: Sequence[FileCount]) -> Manifest | None:
    """Returns the manifest that lists exactly these files with these counts, if there is one."""
    folder = os.path.dirname(files[0].path) if files else ""
    if not folder or not Manifest.is_in(folder):
        return None
    manifest = Manifest.read(folder)
    listed = {(f"{folder}/{shard.file}", shard.records) for shard in manifest.shards()}
    return manifest if listed == {(file.path, file.records) for file in files} else None
