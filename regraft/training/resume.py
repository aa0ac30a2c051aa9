"""The training state from which a killed run resumes."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from regraft import progress, storage
from regraft.errors import RegraftError, describe
from regraft.model_card import Epoch


class Position(pydantic.BaseModel):
    """How far training has come. `loss_sum` is that of the current epoch."""

    format_version: int = 1
    steps: int = 0
    loss_sum: float = 0.0
    history: list[Epoch] = []
    best_epoch: int | None = None
    planned: int = 0  # the step at which training ends, as last foreseen
    validation_seconds: float = 0  # of the last

    def epochs(self) -> int:
        """Counts those that have ended. A trial, or the time, may end one before the data does."""
        return self.history[-1].epoch if self.history else 0

    def steps_in_epoch(self) -> int:
        return self.steps - (self.history[-1].steps if self.history else 0)


class ResumeState:
    """Saves to one file, atomically, so that a kill while saving leaves the earlier state."""

    def __init__(self, folder: str, variables: Sequence[Any], writes: bool = True) -> None:
        """Every worker reads the state, and only the one with `writes` saves it."""
        self._path = f"{folder}/state.npz"
        self._writes = writes
        self._variables = variables
        self.position = Position()
        self.best: list[np.ndarray] = []

    def save(self) -> None:
        """Saves the state. If storage fails, it warns and leaves the earlier state for the next save."""
        if not self._writes:
            return
        arrays: dict[str, Any] = {f"now{index}": v.numpy() for index, v in enumerate(self._variables)}
        arrays |= {f"best{index}": value for index, value in enumerate(self.best)}
        warning = "the training state was not saved, and will be tried again at the next save"
        with warning_if_storage_fails(warning), storage.open_write(self._path) as file:
            np.savez(file, position=self.position.model_dump_json(), kept=len(self.best), **arrays)

    def restore(self) -> None:
        if not storage.is_file(self._path):
            return
        try:
            with storage.open_read(self._path) as file, np.load(file) as saved:
                position = Position.model_validate_json(str(saved["position"]))
                values = [saved[f"now{index}"] for index in range(len(self._variables))]
                best = [saved[f"best{index}"] for index in range(saved["kept"])]
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            progress.note("The saved training state is damaged, so training starts over")
            return
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
        self.position = position
        self.best = best
        progress.note(f"Resuming after step {position.steps:,}")


def discard(folder: str) -> None:
    with warning_if_storage_fails(f"the training state in {folder} is no longer needed, but was not removed"):
        storage.remove(f"{folder}/state.npz")
        for partial in Path(folder).glob(".state.npz.*.partial"):
            partial.unlink()


@contextlib.contextmanager
def warning_if_storage_fails(consequence: str) -> Iterator[None]:
    """Turns a failure of storage into a warning, for files that the model does not depend on."""
    try:
        yield
    except (OSError, RegraftError) as error:
        # Only the cause: the error's remedy is to run again, which is not needed.
        cause = error.strerror if isinstance(error, OSError) else None
        progress.note(f"Warning: {consequence}: {cause or describe(error).splitlines()[0]}")
