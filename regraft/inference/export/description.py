"""export.json: what an exported file takes and gives, and how it did in its runtime."""

from typing import Any, ClassVar

from pydantic import Field

from regraft.model_card import Abstention, ModelCard, Provenance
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
    layers: dict[str, int] = Field(default={}, exclude_if=lambda counts: not counts)  # by their precision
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
    # The inner tensor that the reference beside the file is compared with, if there is one.
    features: str = Field(default="", exclude_if=lambda name: not name)
    preprocessing: dict[str, Any]
    runtime: str  # in which it was checked
    size_bytes: int
    latency_ms: float  # the median for one example
    threads: int
    agreement: Agreement  # on built-in inputs
    score: Scored | None

    def as_model_card(self) -> ModelCard:
        """Returns what a server knows of the model. Its `network` is the export's `preprocessing`."""

        def rule(threshold: float, label: str = "") -> Abstention:
            unknown = {
                "target_precision": None,
                "is_shown": True,
                "examples": 0,
                "answered": 0,
                "mistakes": 0,
            }
            return Abstention.model_validate(unknown | {"label": label, "threshold": threshold})

        return ModelCard(
            task=self.task,
            labels=self.labels,
            network=self.preprocessing,
            abstention=None if self.threshold is None else rule(self.threshold),
            thresholds=self.thresholds,
            label_targets=[rule(threshold, label) for label, threshold in self.class_thresholds.items()],
            made_from=Provenance(
                data_fingerprint="", checkpoint="", checkpoint_fingerprint="", seed=0, settings={}
            ),
            history=[],
            best_epoch=0,
            measure="",
        )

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
        if self.layers:
            lines.append("Layers: " + ", ".join(f"{count} {how}" for how, count in self.layers.items()))
        if self.features:
            lines.append(
                "For regraft serve's unfamiliarity, reference.npy holds embeddings of training examples. "
                "Leave reference.* out of a copy for others."
            )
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
