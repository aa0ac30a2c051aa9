"""What a registry stores: its versions, and the log of runs and manual changes."""

import datetime
import uuid
from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from regraft.storage.documents import Document, Value


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat()


class Inputs(Value):
    """Fingerprints of a run's inputs. Equal ones would give the same model, so they are trained on once."""

    data: str
    checkpoint: str  # under a warm start, that of the first ancestor
    settings: dict[str, str]
    code: str


class Version(Document):
    FILE: ClassVar[str] = "version.json"
    HOLDS: ClassVar[str] = "a model version"

    number: int = 0
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    task: str
    labels: list[str]
    rows: int  # without duplicates
    rejected: int = 0
    ignored: int = 0
    began: str = ""  # when its run listed the data
    summary: str
    inputs: Inputs
    image: str  # the container that made it, if one did


class Entry(Document):
    """One line of the log: how a run ended, or what a person decided."""

    FILE: ClassVar[str] = ""
    HOLDS: ClassVar[str] = "an entry of a registry's log"
    REMEDY: ClassVar[str] = "Restore it from a copy, or start a new registry."

    time: str = Field(default_factory=now)
    outcome: Literal["promoted", "refused", "unchanged", "stopped", "overridden", "rolled back"]
    reasons: list[str]
    by: str  # the run's id, or the person
    version: Version | None = None  # that this run added
    current: int | None  # from here on; None until a version is promoted

    def when(self) -> str:
        return f"{self.time[:10]} {self.time[11:16]} UTC"


class History:
    """The registry's state, from replaying its log.

    Attributes:
        added: The entry that added each version, by the version's number.
        versions: Each version, by its number.
        rollback_stack: The versions that have been current, in order, less those that were rolled back.
        number: The current version's number, if there is one.
        current: The current version.
        latest: The version that was added last.
    """

    def __init__(self, entries: Sequence[Entry], length: int) -> None:
        """`length` is the last entry's number."""
        self.entries, self.length = entries, length
        self.added = {entry.version.number: entry for entry in entries if entry.version}
        self.versions = {number: entry.version for number, entry in self.added.items() if entry.version}
        self.rollback_stack: list[int] = []
        for entry in entries:
            if entry.outcome == "rolled back":
                del self.rollback_stack[-1:]
            if entry.current and self.rollback_stack[-1:] != [entry.current]:
                self.rollback_stack.append(entry.current)
        self.number = entries[-1].current if entries else None
        self.current = self.versions.get(self.number or 0)
        self.latest = next(reversed(self.versions.values()), None)

    def describe_current(self) -> str:
        """Returns a sentence that says which version is current."""
        return f"Version {self.number} stays current." if self.number else "There is no current model."
