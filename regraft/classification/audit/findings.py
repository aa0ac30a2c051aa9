"""findings.json: what audit_data found."""

from collections.abc import Sequence
from typing import ClassVar, Self

from regraft.records.manifest import TwinPair
from regraft.storage.documents import Document, Value


class LabelIssue(Value):
    file: str
    split: str
    label: str
    suggested: str
    probability: float  # of the suggestion
    error_probability: float | None = None  # that the label is wrong; release 0.1 has none

    @classmethod
    def of(cls, cells: Sequence[object]) -> Self:
        return cls.model_validate(dict(zip(cls.model_fields, cells, strict=True)))


class Findings(Document):
    """The counts, and the top of each list. In version 2, the doubts are of labels that are missing."""

    FILE: ClassVar[str] = "findings.json"
    HOLDS: ClassVar[str] = "findings from audit_data"
    LATEST_VERSION: ClassVar[int] = 2

    images: int  # or texts
    sampled_from: int | None = None  # the size of a data set that was too large to audit whole
    # The estimated number of wrong labels. Release 0.1 has no interval, and counts every suggested change.
    doubted: int
    doubted_interval: tuple[int, int] | None = None
    countable: bool = True  # whether the features say enough about the labels for an estimate
    doubts: list[LabelIssue]
    # Up to release 0.2, the audit looked for twins too, and left them where they were.
    held_out: int = 0
    compared: int = 0
    twinned: int = 0
    twins: list[TwinPair] = []  # noqa: RUF012  (pydantic copies it)

    @property
    def are_missing_labels(self) -> bool:
        return self.format_version == 2
