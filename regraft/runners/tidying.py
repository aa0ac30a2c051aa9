"""Removes from a local run's work folder what only earlier runs could use, so that it does not grow."""

import collections
import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from regraft import storage
from regraft.errors import RegraftError
from regraft.steps._artifacts import ShardsAddress

_LOG_BYTES = 1 << 20
_CURVES = 10


def outputs_in(entry: Path) -> list[Path]:
    """Returns the artifacts that an entry of kfp's cache names."""
    outputs = json.loads(entry.read_bytes()).values()
    return [Path(item["uri"]) for item in outputs if isinstance(item, dict) and "uri" in item]


def rotate(log: Path) -> None:
    if log.is_file() and log.stat().st_size > _LOG_BYTES:
        log.replace(log.with_suffix(".earlier.log"))


def tidy(work: Path, parameters: Iterable[object], has_succeeded: bool) -> None:
    """Keeps each step's last outputs, and whatever the run's own parameters lead into.

    After a failure it keeps those before them too, to which the results in --out belong.
    """
    count = 1 if has_succeeded else 2
    named = [
        Path(os.path.realpath(text)) for text in parameters if isinstance(text, str) and os.path.exists(text)
    ]
    kept = [path for path in named if (work / "steps").resolve() in path.parents]
    kept += _newest(work / "steps")[:1]
    seen = collections.Counter[str]()
    for entry in _newest(work / "cache", "*.json"):
        for folder in {path.parent.resolve() for path in outputs_in(entry)}:
            seen[folder.name] += 1
            if seen[folder.name] <= count:
                kept.append(folder)
            else:
                entry.unlink(missing_ok=True)
    for run in _newest(work / "steps"):
        _remove_all_but(kept, run)
    _tidy_listings(work / "listings", count)
    for folder in (*_newest(work / "tensorboard")[_CURVES:], *_newest(work / "resume")[2 * (count - 1) :]):
        shutil.rmtree(folder, ignore_errors=True)


def _newest(folder: Path, pattern: str = "*") -> list[Path]:
    """Lists a folder, with what changed last first."""
    return sorted(folder.resolve().glob(pattern), key=lambda path: -path.stat().st_mtime_ns)


def _remove_all_but(kept: list[Path], path: Path) -> None:
    if path in kept:
        return
    if any(path in other.parents for other in kept):
        for child in path.iterdir():
            _remove_all_but(kept, child)
        return
    for address in path.rglob(ShardsAddress.FILE):
        with contextlib.suppress(RegraftError):  # the run has its results, whatever the bucket says
            storage.remove_folder(ShardsAddress.read(str(address.parent)).address)
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink()


def _tidy_listings(folder: Path, count: int) -> None:
    listings = [path for path in _newest(folder) if path.name != "shards"]
    for listing in listings[count:]:
        shutil.rmtree(listing, ignore_errors=True)
    text = b"".join(file.read_bytes() for listing in listings[:count] for file in listing.glob("*.json"))
    for shard in folder.glob("shards/*.json"):
        if shard.name.encode() not in text:
            shard.unlink()
