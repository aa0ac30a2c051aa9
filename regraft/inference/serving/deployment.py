"""The model that a server answers with, and how it follows a registry."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any

from regraft import progress, registry
from regraft.errors import describe
from regraft.inference.load import FoundModel, find_model
from regraft.objectives.formatters import ModelOutput
from regraft.tasks import task_named
from regraft.tasks.settings import TaskSettings


class Deployment:
    """A loaded model. A request keeps the one that it began with, so a change of model never touches it."""

    def __init__(self, model: FoundModel, options: TaskSettings) -> None:
        self.card = model.card
        self.version = model.version
        self.task = task_named(model.card.task)
        self.model = self.task.load(model.folder, options)
        self.model.warm_up()

    def infer(self, prepared: Sequence[Any]) -> list[ModelOutput]:
        return list(self.model.infer(prepared, len(prepared)))


class Current:
    """Holds the deployment that new requests get."""

    def __init__(self, name: str, options: TaskSettings) -> None:
        self._name = name
        self._options = options
        self.deployment = Deployment(find_model(name, options), options)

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
            model = find_model(self._name, self._options)
            gc.collect()  # a network is full of cycles, so the one before last may still be in memory
            self.deployment = Deployment(model, self._options)
            progress.note(f"Serving version {self.deployment.version}")
