"""Replaces a folder's output safely: old and new files never mix, and a user's files are never touched."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from regraft import storage
from regraft.errors import DamagedError, RegraftError, join_first, naming_full_disk
from regraft.parallel import ordered_map
from regraft.storage import cache, fingerprints
from regraft.storage.types import missing_bucket

# Lists what Regraft wrote in a folder: nothing else there is ever replaced or deleted.
_FILE_LIST = ".regraft-files.json"
_STAGING = ".regraft-staging"
# The kinds of file that people edit. The list has their hashes.
_EDITABLE = (".csv", ".json", ".jsonl", ".html", ".txt")
_MARKERS = {
    "manifest.json",
    "backbone.json",
    "features.json",
    "model.json",
    "model/model.json",
    "metrics.json",
    "batch.json",
    "export.json",
}


class _FileList(NamedTuple):
    files: set[str]
    sha256: dict[str, str] | None


def refuse_to_overwrite(folder: str, names: Iterable[str]) -> None:
    """Fails if one of these files exists in the folder and Regraft did not write it."""
    storage.refuse_unwritable(folder)
    if storage.is_file(folder):
        raise RegraftError(f"{folder} is a file. Name a folder for the output.")
    written = written_in(folder)
    exists = storage.is_file if storage.is_remote(folder) else os.path.lexists
    foreign = [name for name in names if name not in written and exists(f"{folder}/{name}")]
    if foreign:
        raise RegraftError(
            f"{folder} already holds {join_first(foreign)}, which Regraft did not write.\n"
            "Move that away, or name another folder for the output."
        )


def refuse_edited(folder: str, names: Iterable[str] | None = None) -> None:
    """Fails if a file that Regraft wrote in a folder, by default any, has been changed since."""
    listed = _read_file_list(folder)
    names = sorted(listed.files if names is None else listed.files & set(names))
    if edited := [name for name in names if _is_edited(folder, name, listed)]:
        raise RegraftError(
            f"{folder} holds {join_first(edited)}, which was changed after Regraft wrote it, and would be "
            "lost.\nMove that away or delete it, or name another folder for the output."
        )


def is_edited(folder: str, name: str) -> bool:
    """Tells whether Regraft wrote a file, and it has been changed since."""
    listed = _read_file_list(folder)
    return name in listed.files and _is_edited(folder, name, listed)


def _is_edited(folder: str, name: str, listed: _FileList) -> bool:
    path = f"{folder}/{name}"
    if not name.endswith(_EDITABLE) or not storage.is_file(path):
        return False
    if listed.sha256 is not None:
        return name in listed.sha256 and listed.sha256[name] != fingerprints.of_file(path)
    # A list without hashes was still written after its files.
    is_table = name.endswith(".csv") and not storage.is_remote(folder)
    return is_table and os.path.getmtime(path) > os.path.getmtime(f"{folder}/{_FILE_LIST}") + 2


def refuse_outputs_inside(data_folders: Iterable[str], out: str) -> None:
    """Fails if `out` is inside one of the data folders."""

    def real(path: str) -> Path:
        return Path(path) if storage.is_remote(path) else Path(path).resolve()

    if any(real(out).is_relative_to(real(data)) for data in data_folders):
        raise RegraftError(
            f"The output folder {out} is inside the data folder, so it would be read as data.\n"
            "Name a folder outside it."
        )


def refuse_to_replace_another_kind(folder: str, markers: Iterable[str]) -> None:
    """Fails if the folder holds an output with other marker files than `markers`."""
    if other := sorted(_MARKERS & written_in(folder) - set(markers)):
        raise RegraftError(
            f"{folder} holds the output of another command ({join_first(other)}), which would be lost.\n"
            "Name another folder for the output."
        )


def refuse_unwritable(folder: str) -> None:
    """Tries a write to a remote folder, so that a wrong bucket or a missing role fails before the work."""
    if storage.is_remote(folder):
        try:
            _write_file_list(folder, *_read_file_list(folder))
        except FileNotFoundError:
            raise missing_bucket(folder) from None


def local_dir(folder: str) -> str:
    """Returns the folder for an output's locks and unfinished files: itself, or a cache for a bucket."""
    return str(cache.path_for("outputs-1", folder)) if storage.is_remote(folder) else folder


def free_space(folder: str) -> int:
    """Returns the bytes that are free where this machine would stage an output."""
    local = Path(local_dir(folder))
    return shutil.disk_usage(next(path for path in (local, *local.parents) if path.exists())).free


def has_room_for(folder: str, size: float) -> bool:
    """Returns whether this machine can stage an output of so many bytes, with as many again to spare."""
    return 2 * size < free_space(folder)


@contextlib.contextmanager
def adding_file(folder: str, name: str) -> Iterator[BinaryIO]:
    """Opens one more file of an output. It is deleted when the output is next replaced."""
    refuse_to_overwrite(folder, [name])
    refuse_edited(folder, [name])
    files, hashes = _read_file_list(folder)
    hashes = {other: digest for other, digest in (hashes or {}).items() if other != name}
    _write_file_list(folder, files | {name}, hashes)
    with storage.open_write(f"{folder}/{name}") as file:
        yield file
    _write_file_list(folder, files | {name}, hashes | _hashes(folder, [name]))


def add_file(folder: str, name: str, data: bytes) -> None:
    with adding_file(folder, name) as file:
        file.write(data)


@contextlib.contextmanager
def staged(folder: str, marker: str, also: Iterable[str] = (), shared: bool = False) -> Iterator[str]:
    """Yields a staging folder whose files then replace the earlier output.

    Args:
        folder: The output folder.
        marker: The marker file that shows the output to be complete. It is removed first and written
            last, so a kill leaves the old output, the new one, or one without it.
        also: The other marker files that this kind of output has.
        shared: Whether to stage in `folder` even if that is in a bucket, for other machines to write in,
            or for lack of room here.
    """
    refuse_to_overwrite(folder, [marker])
    refuse_to_replace_another_kind(folder, [marker, *also])
    refuse_edited(folder)
    refuse_unwritable(folder)
    local = local_dir(folder)
    os.makedirs(local, exist_ok=True)
    staging = f"{folder if shared else local}/{_STAGING}"
    with storage.locked(f"{local}/.regraft-lock", folder):
        storage.remove_folder(staging)
        for partial in Path(local).glob(f".{_FILE_LIST}.*.partial"):
            partial.unlink()
        storage.make_private(staging)  # its scratch files hold whole URLs
        try:
            with naming_full_disk(local):
                yield staging
            _publish(staging, folder, marker)
        finally:
            storage.remove_folder(staging)


def _publish(staging: str, folder: str, marker: str) -> None:
    def move(name: str) -> None:
        storage.move_in(f"{staging}/{name}", f"{folder}/{name}")

    old = written_in(folder)
    new = {entry.name for entry in storage.walk(staging)}
    refuse_to_overwrite(folder, sorted(new))
    refuse_edited(folder)  # again, as editing may begin during a long run
    hashes = _hashes(staging, new)
    _write_file_list(folder, old | new, {})
    for name in sorted(old, key=lambda name: name != marker):
        storage.remove(f"{folder}/{name}")
    if not storage.is_remote(folder):
        for emptied in sorted({os.path.dirname(name) for name in old} - {""}, reverse=True):
            with contextlib.suppress(OSError):  # it holds a file of the user's
                os.rmdir(f"{folder}/{emptied}")
    list(ordered_map(move, sorted(new - {marker}), workers=8))
    move(marker)
    _write_file_list(folder, new, hashes)


def _hashes(folder: str, names: Iterable[str]) -> dict[str, str]:
    return {name: fingerprints.of_file(f"{folder}/{name}") for name in names if name.endswith(_EDITABLE)}


def written_in(folder: str) -> set[str]:
    """Returns the names of the files that Regraft wrote in a folder."""
    return _read_file_list(folder).files


def _read_file_list(folder: str) -> _FileList:
    path = f"{folder}/{_FILE_LIST}"
    try:
        listed = json.loads(storage.read_bytes(path))
        names = {name for name in listed["files"] if not os.path.isabs(name) and ".." not in name.split("/")}
        return _FileList(names, dict(listed["sha256"]) if "sha256" in listed else None)
    except (FileNotFoundError, NotADirectoryError):
        return _FileList(set(), {})
    except (ValueError, KeyError, TypeError):
        raise DamagedError(
            f"{path} is damaged. It lists the files that Regraft wrote there, so they cannot be told from "
            "yours.\nName another folder for the output, or remove that list and the earlier results "
            "(work/ can stay)."
        ) from None


def _write_file_list(folder: str, names: set[str], hashes: dict[str, str] | None) -> None:
    content = {"format_version": 1, "files": sorted(names), "sha256": hashes or {}}
    storage.write_bytes(f"{folder}/{_FILE_LIST}", json.dumps(content, sort_keys=True).encode())
