"""What shared code asks about a kind of label, so that it never has to tell the kinds apart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from regraft.data import refusals
from regraft.data.accounting import Account
from regraft.evaluation import intervals
from regraft.evaluation.measures import Measure, named
from regraft.evaluation.metrics import Evaluation, Marks
from regraft.evaluation.rows import MeanRows, ScoredRows
from regraft.model_card import ModelCard
from regraft.objectives.formatters import Formatter
from regraft.settings import RecordOptions


class Labelled(Protocol):
    """A listing, an account, a manifest, a card or stored scores: each says what kind its labels are."""

    @property
    def multi_label(self) -> bool: ...


class Objective:
    """A subclass sets the two attributes. It suits `MeanRows`; for `CountRows` there is `CountObjective`.

    Attributes:
        measures: What its models can be judged by. The first is the default.
        formatter: Words its predictions.
        unit: What metrics.json calls a perfect score.
    """

    measures: Sequence[Measure]
    formatter: type[Formatter]
    unit = 1

    def measure(self, name: str | None = None, class_weights: bool = False) -> Measure:
        """Returns the measure that the user named, or else the one that suits the training."""
        return named(name, self.measures) if name else self.measures[0]

    def measure_for(self, card: ModelCard) -> Measure:
        """Returns the measure by which a model is scored on data of this kind."""
        return self.measure(card.measure)

    def refuse_untrainable(self, account: Account, options: RecordOptions) -> None:
        """Raises unless the splits can give a model and an honest score."""
        refusals.refuse_untrainable(account, options)

    def with_confidence(self, evaluation: Evaluation, card: ModelCard) -> Evaluation:
        """Adds to the metrics how well the model knows when it is right."""
        if not (rows := evaluation.rows):
            return evaluation
        reliability = intervals.reliability(rows.confidence.tolist(), (rows.scores == 1).tolist())
        return replace(evaluation, metrics=evaluation.metrics | reliability)

    def to_marks(self, rows: Any, measure: str) -> Marks:
        """Returns the stored form of its rows."""
        name, trivial = rows.baseline(measure)
        return Marks(
            measure=measure,
            baseline=name,
            points=(100 * rows.scores).tolist(),
            baseline_points=(100 * trivial.scores).tolist(),
            confidence=rows.confidence.tolist(),
        )

    def from_marks(self, marks: Marks) -> ScoredRows:
        """Undoes `to_marks`."""
        scores, trivial = np.array([marks.points, marks.baseline_points]) / 100
        return MeanRows(scores, np.array(marks.confidence), marks.baseline, trivial)

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
        """Returns the name of Vertex AI's evaluation schema and metrics.json in that form, if one fits."""
        return None
