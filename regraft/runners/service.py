"""What Regraft needs of a service that runs pipelines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from regraft.errors import RegraftError, join_first
from regraft.runners.compile import PipelineSpec

State = Literal["waiting", "running", "succeeded", "reused", "failed"]
_STATES: dict[str, State] = {
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "SKIPPED": "reused",  # which is how Vertex AI shows a cache hit
    "FAILED": "failed",
    "CANCELED": "failed",  # Kubeflow's spelling
    "CANCELLED": "failed",
}


def state_of(name: str | None) -> State:
    """Translates the state of a run or a task, as Vertex AI or Kubeflow names it."""
    return _STATES.get(str(name).removeprefix("PIPELINE_STATE_"), "waiting")


@dataclass(frozen=True)
class Status:
    state: State
    steps: dict[str, State]
    error: str


class Service(Protocol):
    def submit(self, pipeline: PipelineSpec, name: str, root: str) -> str:
        """Starts a run whose steps write under `root`, and returns the URL of its page."""

    def status(self) -> Status: ...


SCHEDULE_PREFIX = "regraft-"


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str  # on Vertex AI, with its time zone
    state: str
    next_run: str


class Scheduler(ABC):
    """A service's schedules. One holds a frozen copy of the pipeline, so a change replaces it."""

    _place: str  # where they are, for messages

    def list_all(self) -> list[Schedule]:
        return [self._describe(stored) for stored in self._list()]

    def pause(self, name: str) -> None:
        for stored in self._find(name):
            self._set_active(stored, False)

    def resume(self, name: str) -> None:
        """Resumes a schedule, without catching up on missed runs."""
        self._set_active(self._find(name)[-1], True)

    def delete(self, name: str) -> None:
        self._delete(self._find(name))

    @abstractmethod
    def replace(self, name: str, pipeline: PipelineSpec, root: str) -> tuple[bool, bool]:
        """Returns whether there was one before, and whether it was paused. If so, the new one is too."""

    def _list(self, name: str = "") -> list[Any]:
        """Lists Regraft's schedules, or those of one name, oldest first. Names are not unique."""
        ours = [stored for stored in self._fetch() if stored.display_name.startswith(SCHEDULE_PREFIX)]
        return [stored for stored in ours if not name or stored.display_name == SCHEDULE_PREFIX + name]

    def _find(self, name: str) -> list[Any]:
        if name and (matching := self._list(name)):
            return matching
        known = join_first(schedule.name for schedule in self.list_all()) or "none"
        raise RegraftError(f'There is no schedule "{name}" in {self._place}. There are: {known}.')

    @abstractmethod
    def _fetch(self) -> list[Any]:
        """Lists all of the service's schedules, oldest first."""

    @abstractmethod
    def _describe(self, stored: Any) -> Schedule: ...

    @abstractmethod
    def _set_active(self, stored: Any, active: bool) -> None: ...

    @abstractmethod
    def _delete(self, schedules: list[Any]) -> None: ...


def half_replaced(error: RegraftError) -> RegraftError:
    return RegraftError(f"{error}\nThe new schedule stands, and so may the old one. Apply again.")
