"""What a classifier gives for one input, as `regraft.load` returns it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    label: str | None  # None if the model abstains
    probability: float  # of the likeliest class
    probabilities: dict[str, float]
    unfamiliarity: float | None = None  # None if the model has no reference


@dataclass(frozen=True)
class MultiLabelPrediction:
    labels: list[str]  # those that reach their thresholds, the likeliest first
    probabilities: dict[str, float]
    unfamiliarity: float | None = None
