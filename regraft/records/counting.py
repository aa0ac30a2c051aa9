"""Counts records, with every checksum verified."""

import collections
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from regraft import storage
from regraft.errors import Problems, RegraftError, some
from regraft.parallel import ordered_map
from regraft.records.framing import read_records
from regraft.records.manifest import Manifest, ShardedDocument

_AGAIN = "Run preprocess again."
_SHARD_NAME = re.compile(r"(?P<stem>.*?)(?P<index>\d{1,6})-of-(?P<count>\d{1,6})(?P<suffix>\D*)")
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?|tf_record)\b|\d-of-\d", re.IGNORECASE)


@dataclass(frozen=True)
class FileCount:
    path: str
    records: int


def _count_file(path: str) -> FileCount:
    return FileCount(path, sum(1 for _ in read_records(path)))


def verify(folder: str) -> dict[str, int]:
    """Records per split. Fails unless the files hold exactly what the manifest says."""
    manifest = Manifest.read(folder)
    _count_listed(folder, manifest)
    return {name: split.records for name, split in manifest.splits.items()}


def verify_files(folder: str, manifest: ShardedDocument) -> list[FileCount]:
    """Fails unless each listed shard is there, whole, and holds the listed number of records."""
    listed = {f"{folder}/{s.file}": s.records for split in manifest.splits.values() for s in split.shards}
    if missing := [os.path.basename(path) for path in listed if not os.path.isfile(path)]:
        raise RegraftError(f"{folder} lacks {some(missing)}, which its manifest lists.\n{_AGAIN}")
    counts = list(ordered_map(_count_file, listed))
    for found in counts:
        if found.records != listed[found.path]:
            raise RegraftError(
                f"{found.path} holds {found.records:,} records, but the manifest says "
                f"{listed[found.path]:,}.\n{_AGAIN}"
            )
    return counts


def _count_listed(folder: str, manifest: Manifest) -> list[FileCount]:
    counts = verify_files(folder, manifest)
    total = sum(found.records for found in counts)
    adds_up = (
        manifest.rows == manifest.written + manifest.duplicates + manifest.rejected
        and manifest.written == total
        and all(split.records == sum(s.records for s in split.shards) for split in manifest.splits.values())
    )
    if not adds_up:
        raise RegraftError(
            f"{folder}/{Manifest.FILE} does not add up: it says {manifest.accounting()}, "
            f"and the shards hold {total:,} records.\n{_AGAIN}"
        )
    return counts


def count(paths: Sequence[str]) -> list[FileCount]:
    """Counts files, folders and globs. A folder that Regraft wrote is checked against its manifest."""
    counts: dict[str, FileCount] = {}
    loose: dict[str, None] = {}
    problems = Problems()
    for typed in paths:
        with problems.collect():
            path = storage.resolve(typed)
            if Manifest.is_in(path):
                counts |= {found.path: found for found in _count_listed(path, Manifest.read(path))}
            else:
                loose |= dict.fromkeys(_find_files(path, typed))
    problems.raise_any()
    # One shard may be counted alone; any more could pass for the total of their set.
    if list(loose) != [storage.resolve(paths[0])]:
        _refuse_gaps(list(loose))
    counts |= {found.path: found for found in ordered_map(_count_file, loose)}
    return list(counts.values())


def _find_files(path: str, typed: str) -> list[str]:
    if os.path.isfile(path):
        files = [path]
    elif os.path.isdir(path):
        names = [entry.name for entry in storage.walk(path) if "/." not in f"/{entry.name}"]
        files = [f"{path}/{name}" for name in names if _RECORD_NAME.search(os.path.basename(name))]
        if not files:
            raise RegraftError(
                f"{typed} holds no file named like a TFRecord (*.tfrecord, *-00000-of-00001).\n"
                "Name the files themselves."
            )
    else:
        files = sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))
        if not files:
            raise RegraftError(f"No file matches {typed}. Check the path or pattern.")
    return files


def _refuse_gaps(files: Sequence[str]) -> None:
    """Fails if a file belongs to an -of-N set of which a member is missing from its folder."""
    sets = collections.defaultdict(set)
    for folder in {os.path.dirname(file) for file in files}:
        for name in os.listdir(folder):
            if match := _SHARD_NAME.fullmatch(name):
                sets[folder, match["stem"], match["count"], match["suffix"]].add(int(match["index"]))
    for file in files:
        folder, name = os.path.split(file)
        if match := _SHARD_NAME.fullmatch(name):
            total = int(match["count"])
            present = sets[folder, match["stem"], match["count"], match["suffix"]]
            first = 1 if total in present else 0  # some writers count from 1
            if len(present) < total:
                missing = [str(index) for index in range(first, first + total) if index not in present]
                raise RegraftError(
                    f"{folder}/{match['stem']}*-of-{match['count']}{match['suffix']} lacks shard "
                    f"{some(missing)} of its {total}.\nCopy or write the whole set again."
                )
