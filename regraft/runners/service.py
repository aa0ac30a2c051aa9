"""What Regraft needs of a service that runs pipelines."""

from dataclasses import dataclass
from typing import Literal, Protocol

from regraft.runners.compile import Compiled

State = Literal["waiting", "running", "succeeded", "reused", "failed"]


@dataclass(frozen=True)
class Status:
    state: State
    steps: dict[str, State]
    error: str


class Service(Protocol):
    def submit(self, pipeline: Compiled, name: str, root: str) -> str:
        """Starts a run whose steps write under `root`, and returns the address of its page."""

    def status(self) -> Status: ...
