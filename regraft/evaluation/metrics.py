"""The results of scoring a model."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import pydantic
from pydantic import Field

from regraft.storage.documents import Document


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]  # a row per true label


class PerExampleScores(Document):
    """How a model did on each example, in the order of the records."""

    model_config = pydantic.ConfigDict(populate_by_name=True)

    FILE: ClassVar[str] = "marks.json"
    HOLDS: ClassVar[str] = "an evaluation"

    measure: str
    baseline: str  # describes the trivial model
    # From 0 to 100. The file calls them points.
    scores: list[float] = Field(validation_alias="points", serialization_alias="points")
    baseline_scores: list[float] = Field(
        validation_alias="baseline_points", serialization_alias="baseline_points"
    )
    confidence: list[float]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    summary: str
    confusion: Confusion | None = None
    per_example: PerExampleScores | None = None
    warning: str = ""

    def headline(self) -> dict[str, float]:
        """Returns the finite scalar metrics, which are all that kfp's Metrics can carry."""
        numbers = {name: value for name, value in self.metrics.items() if isinstance(value, int | float)}
        return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}

    def small_confusion(self) -> Confusion | None:
        """Returns the confusion matrix if it fits in kfp's metadata. metrics.json always holds it."""
        return self.confusion if self.confusion and len(self.confusion.labels) <= 50 else None


class Metrics(Document):
    """metrics.json. The task's own metrics are extra fields."""

    model_config = pydantic.ConfigDict(extra="allow")

    FILE: ClassVar[str] = "metrics.json"
    HOLDS: ClassVar[str] = "an evaluation"

    task: str
    split: str
    summary: str
