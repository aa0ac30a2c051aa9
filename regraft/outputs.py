"""Replaces a folder's output safely: never half old and half new, and never a user's own file."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from regraft.errors import RegraftError, some
from regraft.storage import locked, read_bytes, walk, write_bytes

# Lists what Regraft wrote in a folder: nothing else there is ever replaced or deleted.
_LEDGER = ".regraft-files.json"
_STAGING = ".regraft-staging"


def refuse_to_overwrite(folder: str, names: Iterable[str]) -> None:
    """Fails if one of these files exists in the folder and Regraft did not write it."""
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise RegraftError(f"{folder} is a file. Name a folder for the output.")
    ours = _ledger(folder)
    foreign = [name for name in names if name not in ours and os.path.lexists(f"{folder}/{name}")]
    if foreign:
        raise RegraftError(
            f"{folder} already holds {some(foreign)}, which Regraft did not write.\n"
            "Move that away, or name another folder for the output."
        )


def refuse_outputs_inside(data_folders: Iterable[str], out: str) -> None:
    for data in data_folders:
        if Path(out).resolve().is_relative_to(Path(data).resolve()):
            raise RegraftError(
                f"The output folder {out} is inside the data folder, so it would be read as data.\n"
                "Name a folder outside it."
            )


def add_file(folder: str, name: str, data: bytes) -> None:
    """Writes one file beside an output. It goes when the output is next replaced."""
    refuse_to_overwrite(folder, [name])
    _write_ledger(folder, _ledger(folder) | {name})
    write_bytes(f"{folder}/{name}", data)


@contextlib.contextmanager
def staged(folder: str, last: str) -> Iterator[str]:
    """Yields a scratch folder whose files then replace the earlier output in `folder`.

    `last` marks the output as complete. It is removed first and written last, so a kill
    leaves the old output, the new one, or one without that file.
    """
    refuse_to_overwrite(folder, [last])
    os.makedirs(folder, exist_ok=True)
    staging = f"{folder}/{_STAGING}"
    with locked(f"{folder}/.regraft-lock", folder):
        shutil.rmtree(staging, ignore_errors=True)
        os.mkdir(staging)
        try:
            yield staging
            _publish(staging, folder, last)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _publish(staging: str, folder: str, last: str) -> None:
    old, new = _ledger(folder), {entry.name for entry in walk(staging)}
    refuse_to_overwrite(folder, sorted(new))
    _write_ledger(folder, old | new)
    for name in sorted(old, key=lambda name: name != last):
        Path(folder, name).unlink(missing_ok=True)
    for name in sorted(new, key=lambda name: name == last):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(f"{staging}/{name}", f"{folder}/{name}")
    _write_ledger(folder, new)


def _ledger(folder: str) -> set[str]:
    try:
        names = json.loads(read_bytes(f"{folder}/{_LEDGER}"))["files"]
    except (OSError, ValueError, KeyError):
        return set()
    return {name for name in names if not os.path.isabs(name) and ".." not in name.split("/")}


def _write_ledger(folder: str, names: set[str]) -> None:
    write_bytes(f"{folder}/{_LEDGER}", json.dumps({"format_version": 1, "files": sorted(names)}).encode())
