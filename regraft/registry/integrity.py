"""Tells whether a version's files are what was stored."""

import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import ClassVar

from regraft import storage
from regraft.errors import DamagedError
from regraft.model_card import Lineage, ModelCard
from regraft.storage import fingerprints
from regraft.storage.cache import local_file
from regraft.storage.documents import Document

MODEL = "model/"
_MISSING = "is missing"
_UNREADABLE = "cannot be read"
# What release 0.1 stored for every version, which its log does not list.
_RELEASED_FILES = ("version.json", "verdict.json", "metrics.json", "examples.json", "report.html")
_RELEASED_EXTRAS = ("saved_model/", "config.json", "tokenizer", "vocab.txt")
_RELEASED_WEIGHTS = {"images": "model.keras", "qa": "model.safetensors"}


class Amendments(Document):
    """Checksums of what a report step stored later, in a pipeline that gives promote no findings."""

    FILE: ClassVar[str] = "amendments.json"
    HOLDS: ClassVar[str] = "checksums"

    checksums: dict[str, str]


class Pruned(Document):
    """Marks a version whose model was removed on purpose."""

    FILE: ClassVar[str] = "pruned.json"
    HOLDS: ClassVar[str] = "the time of a pruning"

    time: str


def is_pruned(folder: str) -> bool:
    """Tells whether a version's model was pruned, and has not been restored since."""
    return Pruned.is_in(folder) and not storage.is_file(f"{folder}/{MODEL}{ModelCard.FILE}")


def amend(folder: str, files: Mapping[str, str]) -> None:
    """Adds files to a version, each given by its name and its source."""
    Amendments(checksums={name: fingerprints.of_file(path) for name, path in files.items()}).write(folder)
    for name, path in files.items():
        storage.copy(path, f"{folder}/{name}")


def has_model(folder: str) -> bool:
    """Returns whether a version's model is still there, if only in part."""
    return bool(_files_in(f"{folder}/model")) and not is_pruned(folder)


def _files_in(folder: str) -> list[str]:
    entries = storage.walk(folder) if storage.is_folder(folder) else ()
    return [entry.name for entry in entries if "/." not in f"/{entry.name}"]


def model_damage(model: str, checksums: Mapping[str, str]) -> dict[str, str]:
    """Returns what is wrong with each bad file in a model folder, by its name in the version.

    Without checksums, it can only tell whether the files open.
    """
    if checksums:
        wanted = {name.removeprefix(MODEL): {c} for name, c in checksums.items() if name.startswith(MODEL)}
        damage = _differing(model, wanted)
    else:
        damage = _unreadable_model(model)
    return {MODEL + name: problem for name, problem in damage.items()}


def _unreadable_model(model: str) -> dict[str, str]:
    names = [ModelCard.FILE, *(name for name in _files_in(model) if name.startswith(_RELEASED_EXTRAS))]
    try:
        card = ModelCard.read(model)
    except DamagedError:
        return {ModelCard.FILE: _UNREADABLE} | _unreadable(model, names)
    if card.history:  # one that was trained elsewhere has none
        names.append(Lineage.FILE)
    if weights := _RELEASED_WEIGHTS.get(card.task):
        names.append(weights)
    return _unreadable(model, names)


def results_damage(folder: str, checksums: Mapping[str, str]) -> dict[str, str]:
    """Returns what is wrong with each bad file of a version, its model apart."""
    if not checksums:
        names = [name for name in _files_in(folder) if "/" not in name and name.endswith((".csv", ".json"))]
        return _unreadable(folder, [*_RELEASED_FILES, *names])
    wanted = {name: {checksum} for name, checksum in checksums.items() if not name.startswith(MODEL)}
    if storage.is_file(f"{folder}/{Amendments.FILE}"):
        try:
            for name, checksum in Amendments.read(folder).checksums.items():
                wanted.setdefault(name, set()).add(checksum)
        except DamagedError:
            return _differing(folder, wanted) | {Amendments.FILE: _UNREADABLE}
    return _differing(folder, wanted)


def _differing(folder: str, wanted: Mapping[str, set[str]]) -> dict[str, str]:
    def check(name: str) -> str:
        try:
            return (
                ""
                if fingerprints.of_file(f"{folder}/{name}") in wanted[name]
                else "differs from its checksum"
            )
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return _MISSING

    problems = storage.map_files(check, wanted, folder)
    return {name: problem for name, problem in zip(wanted, problems, strict=True) if problem}


def _unreadable(folder: str, names: list[str]) -> dict[str, str]:
    problems = {}
    for name in dict.fromkeys(names):
        if not (file := storage.stat(f"{folder}/{name}")):
            problems[name] = _MISSING
        elif not file.size or not _opens(f"{folder}/{name}"):
            problems[name] = _UNREADABLE
    return problems


def _opens(path: str) -> bool:
    import safetensors

    # zipfile raises the last two where a flipped bit makes a member look encrypted or oddly compressed.
    errors = ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError
    with contextlib.suppress(*errors, safetensors.SafetensorError):
        if path.endswith(".json"):
            json.loads(storage.read_bytes(path))
        elif path.endswith(".keras"):
            # From memory, so that a wrong offset cannot pass for a failure of the disk.
            return zipfile.ZipFile(io.BytesIO(storage.read_bytes(path))).testzip() is None
        elif path.endswith(".safetensors"):
            safetensors.safe_open(local_file(path), "numpy")
        return True
    return False
