"""The model that a server answers with, and how it follows a registry."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any

from regraft import progress, registry
from regraft.errors import describe
from regraft.inference.load import find_model, is_export
from regraft.inference.serving.exported import open_export
from regraft.objectives.formatters import ModelOutput
from regraft.tasks import task_named
from regraft.tasks.base import Predictor
from regraft.tasks.settings import TaskSettings


class Deployment:
    """A loaded model. A request keeps the one that it began with, so a change of model never touches it."""

    def __init__(self, name: str, options: TaskSettings) -> None:
        self.model: Predictor
        self.is_export = is_export(name)
        if self.is_export:
            self.model, self.version = open_export(name, options)
        else:
            found = find_model(name, options)
            self.model = task_named(found.card.task).load(found.folder, options)
            self.version = found.version
        self.card = self.model.card
        self.task = task_named(self.card.task)
        self.reader = self.task.inputs  # now, or the first request would wait for its import
        self.example = self.model.warm_up()

    def infer(self, prepared: Sequence[Any]) -> list[ModelOutput]:
        return list(self.model.infer(prepared, len(prepared)))


class Current:
    """Holds the deployment that new requests get."""

    def __init__(self, name: str, options: TaskSettings) -> None:
        self._name = name
        self._options = options
        self.deployment = Deployment(name, options)

    def follow(self, seconds: float, stop: threading.Event, on_failure: Callable[[], None]) -> None:
        """Loads the registry's current model whenever that changes. If it cannot, the old one stays."""
        reported = ""
        while not stop.wait(seconds):
            try:
                self._refresh()
                reported = ""
            except Exception as error:  # the server must outlive any fault of the registry
                on_failure()
                if (cause := describe(error)) != reported:
                    progress.note(f"Warning: still serving version {self.deployment.version}. {cause}")
                reported = cause

    def _refresh(self) -> None:
        followed = registry.existing(self._name)
        if str(followed.proved(followed.history()).number) != self.deployment.version:
            gc.collect()  # a network is full of cycles, so the one before last may still be in memory
            self.deployment = Deployment(self._name, self._options)
            progress.note(f"Serving version {self.deployment.version}")
