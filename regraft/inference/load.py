"""Finds and opens a trained model."""

import os
from typing import Any

from regraft import registry, storage
from regraft.checkpoints import strip
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.settings import CheckpointOptions, PredictOptions
from regraft.storage.cache import local_folder
from regraft.tasks import TASKS, task_named
from regraft.tasks.base import Model


def model_folder(path: str | os.PathLike[str], options: PredictOptions) -> str:
    """A local model folder: from one anywhere, a run's output, a registry or a trained checkpoint."""
    typed = registry.current_model(os.fspath(path)) or os.fspath(path)
    folder = "" if typed.startswith("hf://") else storage.resolve(typed)
    for candidate in (f"{folder}/model", folder):
        if folder and ModelCard.is_in(candidate):
            return local_folder(candidate)
    stripping = options.only(CheckpointOptions)
    tasks = [task_named(name) for name in TASKS]
    inspection = strip.inspect(typed, stripping, spare=",".join(task.OWN_HEAD for task in tasks))
    if adopted := next(filter(None, (task.import_model(inspection, typed, stripping) for task in tasks)), ""):
        return adopted
    raise RegraftError(
        f"{typed} does not hold a Regraft model: it has no {ModelCard.FILE}.\n"
        f"Train one from it: regraft run DATA --model {typed}"
    )


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Opens a model folder, a run's output, a registry's current model, or a checkpoint that answers."""
    chosen = PredictOptions(**options)
    folder = model_folder(path, chosen)
    return task_named(ModelCard.read(folder).task).load(folder, chosen)
