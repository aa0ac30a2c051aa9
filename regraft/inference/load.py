"""Finds and opens a trained model."""

import os
from dataclasses import dataclass
from typing import Any

from regraft import registry, storage
from regraft.checkpoints import strip
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.settings import CheckpointOptions, PredictOptions
from regraft.storage import fingerprints
from regraft.storage.cache import local_folder
from regraft.tasks import TASKS, task_named
from regraft.tasks.base import Model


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


def find_model(path: str | os.PathLike[str], options: PredictOptions) -> FoundModel:
    """Is `model_folder`, with the model's version. A registry is asked once, so the two agree."""
    current = registry.current_model(name := os.fspath(path))
    folder = _local_folder(current or name, options)
    number = current.split("/")[-2] if current else ""
    version = number or fingerprints.of_file(f"{folder}/{ModelCard.FILE}")[:12]
    return FoundModel(name, folder, ModelCard.read(folder), version)


def model_folder(path: str | os.PathLike[str], options: PredictOptions) -> str:
    """Returns a local copy of a model folder, a run's output, a registry's model or a trained checkpoint."""
    return _local_folder(registry.current_model(os.fspath(path)) or os.fspath(path), options)


def _local_folder(name: str, options: PredictOptions) -> str:
    folder = "" if name.startswith("hf://") else storage.resolve(name)
    for candidate in (f"{folder}/model", folder):
        if folder and ModelCard.is_in(candidate):
            return local_folder(candidate)
    strip_options = options.only(CheckpointOptions)
    tasks = [task_named(task) for task in TASKS]

    def check_config(configs: str, model: str) -> None:
        if not any(task.may_import(configs, model) for task in tasks):
            raise _untrained(model)

    inspection = strip.inspect(name, strip_options, ",".join(task.own_head for task in tasks), check_config)
    for task in tasks:
        if imported := task.import_model(inspection, name, strip_options):
            return imported
    raise _untrained(name)


def _untrained(name: str) -> RegraftError:
    return RegraftError(
        f"{name} does not hold a Regraft model: it has no {ModelCard.FILE}.\n"
        f"Train one from it: regraft run DATA --model {name}"
    )


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Opens a model folder, a run's output, a registry's current model, or a trained checkpoint."""
    parsed = PredictOptions(**options)
    folder = model_folder(path, parsed)
    return task_named(ModelCard.read(folder).task).load(folder, parsed)
