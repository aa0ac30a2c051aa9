"""What a registry stores: its versions, and the log of runs and manual changes."""

import datetime
import json
import os
import uuid
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from regraft import storage
from regraft.settings.base import Options
from regraft.storage import fingerprints, urls
from regraft.storage.documents import Document, Value, shipped_name

# The folder in a bucket for copies of local files, whose own names are hashes.
STAGED = "regraft/staged"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat()


class Inputs(Value):
    """Fingerprints of a run's inputs. Equal ones would give the same model, so they are trained on once."""

    data: str
    checkpoint: str  # under a warm start, that of the first ancestor
    settings: dict[str, str]
    code: str

    def changes_since(self, earlier: "Inputs", group: type[Options]) -> list[str]:
        """Names what differs, and each setting of `group` with both its values."""
        changed = [
            name for name in ("data", "checkpoint", "code") if getattr(self, name) != getattr(earlier, name)
        ]
        for name in sorted(self.settings | earlier.settings):
            before, after = (
                _setting_text(group, name, inputs.settings.get(name, "")) for inputs in (earlier, self)
            )
            if before != after:
                changed.append(f"{name} ({before} → {after})")
        return changed


def _setting_text(group: type[Options], name: str, value: str) -> str:
    is_number = value.removeprefix("-").isdecimal()
    return "unset" if not value or (is_number and group.is_unset(name, int(value))) else value


class Origin(Value):
    """Where a run read its data."""

    paths: dict[str, str] = {}  # noqa: RUF012  (by setting, like test_data; pydantic copies it)
    note: str = ""  # from --origin

    @classmethod
    def of(cls, data: str, validation_data: str = "", test_data: str = "", origin: str = "") -> Self:
        paths = {"data": data, "validation_data": validation_data, "test_data": test_data}
        return cls(
            paths={name: storage.resolve(path) for name, path in paths.items() if path},
            note=urls.public_names_in(origin),
        )

    def name(self) -> str:
        """Returns the data's short name, or "" if it is unknown."""
        path = self.paths.get("data", "")
        return storage.file_name(self.note if self.note and f"/{STAGED}/" in path else path)

    def shipped(self) -> Self:
        """Returns a copy without local folders. Staging's note names a machine and a path on it."""
        paths = {name: shipped_name(path) for name, path in self.paths.items()}
        is_staged = f"/{STAGED}/" in self.paths.get("data", "")
        return type(self)(paths=paths, note=os.path.basename(self.note) if is_staged else self.note)

    def __str__(self) -> str:
        parts = [self.paths.get("data", "unknown"), *([f"from {self.note}"] if self.note else [])]
        parts += [f"{name.replace('_', ' ')} {path}" for name, path in self.paths.items() if name != "data"]
        return "; ".join(parts)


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
    # Release 0.1 recorded none of these.
    origin: Origin = Origin()
    run_name: str = ""
    libraries: dict[str, str] = {}  # noqa: RUF012  (their versions, Regraft's among them)
    previous: int | None = None  # the version that `changed` is measured from
    changed: list[str] = []  # noqa: RUF012


class Entry(Document):
    """One line of the log: how a run ended, or what a person decided."""

    FILE: ClassVar[str] = ""
    HOLDS: ClassVar[str] = "an entry of a registry's log"
    REMEDY: ClassVar[str] = "See how to repair it: regraft models verify REGISTRY"

    time: str = Field(default_factory=now)
    outcome: Literal["promoted", "refused", "unchanged", "stopped", "overridden", "rolled back"]
    reasons: list[str]
    by: str  # the run's id, or the person
    version: Version | None = None  # that this run added
    current: int | None  # from here on; None until a version is promoted
    # Release 0.1 recorded none of these.
    checksums: dict[str, str] = {}  # noqa: RUF012  (the SHA-256 of each file of the version)
    measure: str = ""
    gains: dict[str, float] = {}  # noqa: RUF012  (as in the verdict)
    lost: list[int] = []  # noqa: RUF012  (earlier entries that a person has given up on)

    @classmethod
    def check(cls, fields: dict[str, Any]) -> None:
        rest = {name: value for name, value in fields.items() if name != "checksum"}
        if "checksum" in fields and fields["checksum"] != fingerprints.of_values(rest):
            raise ValueError("its checksum differs")

    def to_bytes(self) -> bytes:
        fields = self.model_dump()
        return json.dumps(fields | {"checksum": fingerprints.of_values(fields)}, indent=2).encode() + b"\n"

    def when(self) -> str:
        return f"{self.time[:10]} {self.time[11:16]} UTC"


# Takes a metrics.json. Returns the name of Vertex AI's evaluation schema and the figures in it, if one fits.
MetricsConverter = Callable[[dict[str, Any]], tuple[str, dict[str, Any]] | None]
