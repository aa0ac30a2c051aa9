"""What Regraft needs of a service that runs pipelines."""

from dataclasses import dataclass
from typing import Literal, Protocol

from regraft.runners.compile import PipelineSpec

State = Literal["waiting", "running", "succeeded", "reused", "failed"]
_STATES: dict[str, State] = {
    "RUNNING": "running",
    "SUCCEEDED": "succeeded",
    "SKIPPED": "reused",  # which is how a cache hit shows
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
