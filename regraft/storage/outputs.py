"""Replaces a folder's output safely: never half old and half new, and never a user's own file."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.parallel import ordered_map
from regraft.storage import cache

# Lists what Regraft wrote in a folder: nothing else there is ever replaced or deleted.
_LEDGER = ".regraft-files.json"
_STAGING = ".regraft-staging"
_MARKS = {"manifest.json", "backbone.json", "features.json", "model.json", "model/model.json", "metrics.json"}


def refuse_to_overwrite(folder: str, names: Iterable[str]) -> None:
    """Fails if one of these files exists in the folder and Regraft did not write it."""
    storage.refuse_unwritable(folder)
    if storage.is_file(folder):
        raise RegraftError(f"{folder} is a file. Name a folder for the output.")
    ours = written_in(folder)
    exists = storage.is_file if storage.is_remote(folder) else os.path.lexists
    foreign = [name for name in names if name not in ours and exists(f"{folder}/{name}")]
    if foreign:
        raise RegraftError(
            f"{folder} already holds {join_first(foreign)}, which Regraft did not write.\n"
            "Move that away, or name another folder for the output."
        )


def refuse_outputs_inside(data_folders: Iterable[str], out: str) -> None:
    def real(path: str) -> Path:
        return Path(path) if storage.is_remote(path) else Path(path).resolve()

    if any(real(out).is_relative_to(real(data)) for data in data_folders):
        raise RegraftError(
            f"The output folder {out} is inside the data folder, so it would be read as data.\n"
            "Name a folder outside it."
        )


def refuse_to_replace_another_kind(folder: str, marks: Iterable[str]) -> None:
    """`marks` are the files by which this kind of output is known. A run has a model and scores, for one."""
    if other := sorted(_MARKS & written_in(folder) - set(marks)):
        raise RegraftError(
            f"{folder} holds the output of another command ({join_first(other)}), which would be lost.\n"
            "Name another folder for the output."
        )


def refuse_unwritable(folder: str) -> None:
    """So that a wrong bucket or a missing role fails before the work, and not after it."""
    if storage.is_remote(folder):
        try:
            _write_ledger(folder, written_in(folder))
        except FileNotFoundError:
            raise RegraftError(
                f"The bucket of {folder} does not exist. Check its name, or create it."
            ) from None


def local_side(folder: str) -> str:
    """Where an output's locks and unfinished files go: in it, or for a bucket in the user's cache."""
    return str(cache.place("outputs-1", folder)) if storage.is_remote(folder) else folder


def add_file(folder: str, name: str, data: bytes) -> None:
    """Writes one file beside an output. It goes when the output is next replaced."""
    refuse_to_overwrite(folder, [name])
    _write_ledger(folder, written_in(folder) | {name})
    storage.write_bytes(f"{folder}/{name}", data)


@contextlib.contextmanager
def staged(folder: str, last: str, also: Iterable[str] = (), shared: bool = False) -> Iterator[str]:
    """Yields a scratch folder whose files then replace the earlier output in `folder`.

    `last` marks the output as complete. It is removed first and written last, so a kill
    leaves the old output, the new one, or one without that file. `also` names its other marks.
    A `shared` scratch folder lies in `folder` even if that is in a bucket, for other machines to write in.
    """
    refuse_to_overwrite(folder, [last])
    refuse_to_replace_another_kind(folder, [last, *also])
    refuse_unwritable(folder)
    side = local_side(folder)
    os.makedirs(side, exist_ok=True)
    staging = f"{folder if shared else side}/{_STAGING}"
    with storage.locked(f"{side}/.regraft-lock", folder):
        storage.remove_folder(staging)
        for partial in Path(side).glob(f".{_LEDGER}.*.partial"):
            partial.unlink()
        if not storage.is_remote(staging):
            os.mkdir(staging)
        try:
            yield staging
            _publish(staging, folder, last)
        finally:
            storage.remove_folder(staging)


def _publish(staging: str, folder: str, last: str) -> None:
    def move(name: str) -> None:
        storage.move_in(f"{staging}/{name}", f"{folder}/{name}")

    old, new = written_in(folder), {entry.name for entry in storage.walk(staging)}
    refuse_to_overwrite(folder, sorted(new))
    _write_ledger(folder, old | new)
    for name in sorted(old, key=lambda name: name != last):
        storage.remove(f"{folder}/{name}")
    list(ordered_map(move, sorted(new - {last}), workers=8))
    move(last)
    _write_ledger(folder, new)


def written_in(folder: str) -> set[str]:
    try:
        names = json.loads(storage.read_bytes(f"{folder}/{_LEDGER}"))["files"]
    except (OSError, ValueError, KeyError):
        return set()
    return {name for name in names if not os.path.isabs(name) and ".." not in name.split("/")}


def _write_ledger(folder: str, names: set[str]) -> None:
    ledger = {"format_version": 1, "files": sorted(names)}
    storage.write_bytes(f"{folder}/{_LEDGER}", json.dumps(ledger).encode())
