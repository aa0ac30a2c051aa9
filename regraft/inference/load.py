"""Finds and opens a trained model."""

import contextlib
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

from regraft import registry, storage
from regraft.checkpoints import locate, strip
from regraft.errors import RegraftError, join_first
from regraft.inference.export.description import ExportCard
from regraft.model_card import ModelCard
from regraft.registry import addresses
from regraft.settings import CheckpointOptions
from regraft.storage import fingerprints
from regraft.storage.cache import local_folder
from regraft.tasks import TASKS, task_named
from regraft.tasks.base import Model
from regraft.tasks.loading import Task
from regraft.tasks.settings import LOADING_FLAGS, TaskSettings

_ATTEMPTS = 3


@dataclass(frozen=True)
class FoundModel:
    name: str  # as the user gave it
    folder: str  # on this machine
    card: ModelCard
    version: str  # its number in a registry, or else a hash of its card

    def files(self) -> list[str]:
        """Returns the names of the files that predicting needs."""
        names = (entry.name for entry in storage.walk(self.folder))
        return sorted(name for name in names if "/" not in name and not name.startswith((".", "trained_on")))

    def fingerprint(self) -> str:
        return fingerprints.of_files(f"{self.folder}/{name}" for name in self.files())


_KEPT: list[FoundModel] = []


def find_model(path: str | os.PathLike[str], options: TaskSettings) -> FoundModel:
    """Reads a model once, so that replacing it afterwards changes nothing.

    The result's folder is a copy, which lasts only as long as the result does.
    """
    scratch = tempfile.mkdtemp(prefix="regraft-")
    try:
        model = _find(os.fspath(path), options, scratch)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(model, shutil.rmtree, scratch, ignore_errors=True)
    return model


def locate_model(path: str | os.PathLike[str], options: TaskSettings) -> FoundModel:
    """Finds a model and leaves a local one where it is, for a caller that does not predict with it."""
    return _find(os.fspath(path), options, "")


def model_folder(path: str | os.PathLike[str], options: TaskSettings) -> str:
    """Returns the folder of `find_model`'s copy, and keeps that until the process ends."""
    model = find_model(path, options)
    _KEPT.append(model)
    return model.folder


def _find(name: str, options: TaskSettings, scratch: str) -> FoundModel:
    """Takes a model folder, a run's output, a registry or a trained checkpoint. A registry is asked once."""
    current = registry.current_model(name)
    folder = _stored(current or name, scratch) or _imported(current or name, options)
    number = current.split("/")[-2] if current else ""
    version = number or fingerprints.of_file(f"{folder}/{ModelCard.FILE}")[:12]
    return FoundModel(name, folder, ModelCard.read(folder), version)


def is_export(name: str) -> bool:
    is_path = not (name.startswith("hf://") or addresses.is_vertex(name))
    return is_path and ExportCard.is_in(storage.resolve(name))


def _stored(name: str, scratch: str) -> str:
    """Returns a local folder with the files of Regraft's model in `name`, or "" if that holds none."""
    folder = "" if name.startswith("hf://") else storage.resolve(name)
    for candidate in (f"{folder}/model", folder):
        if folder and ModelCard.is_in(candidate):
            return copied(candidate, scratch) if scratch else local_folder(candidate)
    if is_export(name):
        raise RegraftError(
            f"{name} holds an export, which only regraft serve takes. Name the model that it was made from."
        )
    return ""


def copied(folder: str, scratch: str) -> str:
    """Copies the files at the top of a model folder, as they all were at one moment. Returns the copy."""

    def listed() -> list[storage.FileInfo]:
        entries = (entry for entry in storage.walk(folder) if entry.version != "broken link")
        return [entry for entry in entries if "/" not in entry.name and not entry.name.startswith(".")]

    # Named after the original, so that a message about one of its files leads there.
    copy = os.path.normpath(f"{scratch}/copy-of/{folder}")
    for _ in range(_ATTEMPTS):
        entries = listed()
        storage.remove_folder(copy)
        with contextlib.suppress(FileNotFoundError):
            local = local_folder(folder)
            for entry in entries:
                storage.copy(f"{local}/{entry.name}", f"{copy}/{entry.name}")
            if listed() == entries:
                return copy
            if local != folder:  # the download may mix two models, and must not stay in the cache
                storage.remove_folder(local)
    raise RegraftError(
        f"The model in {folder} kept changing while it was read.\n"
        "Wait for the run that writes it to end, and try again."
    )


def _imported(name: str, options: TaskSettings) -> str:
    """Returns a model folder in the cache, for a checkpoint that was trained elsewhere."""
    strip_options = options.only(CheckpointOptions)
    heads = ",".join(task_named(task).own_head for task in TASKS)
    inspection = strip.inspect(name, strip_options, heads, _check_importable)
    checkpoint = inspection.checkpoint
    named = _named_by_config(locate.folder_of(checkpoint)) if checkpoint.files else []
    for task in named or _with_own_head():
        if imported := task.importing.import_checkpoint(inspection, name, strip_options):
            return imported
    raise _untrained(name)


def _named_by_config(folder: str) -> list[Task]:
    """Returns the task that a checkpoint's config.json says it was trained for, if there is one."""
    stated = str(locate.read_json(folder, locate.CONFIG).get("architectures"))
    return [task for task in map(task_named, TASKS) if any(name in stated for name in task.architectures)]


def _with_own_head() -> list[Task]:
    """Returns the tasks that can tell their checkpoints by the weights alone."""
    return [task for task in map(task_named, TASKS) if task.own_head and task.architectures]


def _check_importable(configs: str, model: str) -> None:
    """Refuses a model by its configuration, before its weights are downloaded."""
    for task in _named_by_config(configs):
        return task.backbone.check_config(configs, model)
    for task in _with_own_head():
        with contextlib.suppress(RegraftError):
            return task.backbone.check_config(configs, model)
    raise _untrained(model)


def _untrained(name: str) -> RegraftError:
    return RegraftError(
        f"{name} does not hold a Regraft model: it has no {ModelCard.FILE}.\n"
        f"Train one from it: regraft run DATA --model {name}"
    )


def _version_in(address: str, number: int) -> str:
    stored = registry.existing(address)
    if number not in (versions := stored.history().versions):
        raise RegraftError(
            f"{address} has no version {number!r}. It has: {join_first(map(str, versions), 20) or 'none'}."
        )
    return f"{stored.folder_of(number)}/model"


def load(path: str | os.PathLike[str], version: int | None = None, **options: Any) -> Model:
    """Opens a trained model.

    Args:
        path: A model folder, a run's output, a registry, or a trained checkpoint.
        version: One of a registry's versions. By default, the current one.
        options: The flags that apply to a trained model, like `max_tokens`.

    Returns:
        The model, which has `predict` and `labels`.
    """
    parsed = TaskSettings.among(LOADING_FLAGS, options)
    model = find_model(path if version is None else _version_in(os.fspath(path), version), parsed)
    return task_named(model.card.task).load(model.folder, parsed)
