"""export.json: what an exported file takes and gives, and how it did in its runtime."""

from typing import Any, ClassVar

from pydantic import Field

from regraft.storage.documents import Document, Value


class Tensor(Value):
    name: str
    shape: list[int | str]  # a name stands for any size
    dtype: str


class Agreement(Value):
    """How far an export's probabilities lie from the model's."""

    rows: int
    max_difference: float
    mean_shift: float  # the share of a row's probability that has moved
    same_answer: float


class Scored(Value):
    """Both scores are from 0 to 100, or None for data that has no answers or is not new to the model."""

    measure: str
    examples: int
    model: float | None
    export: float | None
    summary: str  # of the export
    agreement: Agreement


class ExportCard(Document):
    FILE: ClassVar[str] = "export.json"
    HOLDS: ClassVar[str] = "an exported model"
    LATEST_VERSION: ClassVar[int] = 3

    format: str
    file: str
    quantize: str | None
    task: str
    model_version: str
    labels: list[str]
    threshold: float | None  # the confidence below which the model abstains; the caller applies it
    # In version 2, with several labels: the probability from which the caller gives each.
    thresholds: list[float] | None = Field(default=None, exclude_if=lambda thresholds: not thresholds)
    # In version 3: for some classes, the threshold that takes the place of the first.
    class_thresholds: dict[str, float] = Field(default={}, exclude_if=lambda thresholds: not thresholds)
    inputs: list[Tensor]
    outputs: list[str]
    preprocessing: dict[str, Any]
    runtime: str  # in which it was checked
    size_bytes: int
    latency_ms: float  # the median for one example
    threads: int
    agreement: Agreement  # on built-in inputs
    score: Scored | None

    def _repr_html_(self) -> str:
        from regraft.evaluation import notebook

        return notebook.render(self.lines("…"))

    def lines(self, folder: str) -> list[str]:
        """Sums it up for the user."""
        agreement = self.score.agreement if self.score else self.agreement
        lines = [
            f"Wrote {folder}/{self.file}: {self.size_bytes / 1e6:,.1f} MB, {self.latency_ms:.1f} ms for one "
            f"example on {self.threads} threads",
            f"Checked in {self.runtime}, on {'the data' if self.score else 'built-in inputs'}: its "
            f"probabilities differ from the model's by at most {agreement.max_difference:.2g}",
        ]
        if not self.score:
            return (
                [*lines, "It has no score of its own. Give labelled --data for one."]
                if self.quantize
                else lines
            )
        lines.append(f"Scored: {self.score.summary}")
        if self.score.model is not None:
            lines.append(
                f"{self.score.measure} {self.score.export:.2f}, where the model has {self.score.model:.2f}"
            )
        return lines
