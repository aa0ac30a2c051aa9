"""Scores a model that gives any number of labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from regraft.evaluation import intervals, measures, paired
from regraft.evaluation.counts import Counts, mean_of_defined, ratio
from regraft.evaluation.measures import MICRO_F1, Measure, size_by_class
from regraft.evaluation.rows import CountRows


@dataclass(frozen=True, eq=False)
class LabelRows(CountRows):
    """An example has a label or lacks it. Its own score says whether all of its labels are right."""

    probabilities: np.ndarray

    @classmethod
    def of(
        cls, names: Sequence[str], truth: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray
    ) -> Self:
        """Takes matrices with a column for each name. Confidence is that of the least sure decision."""
        scores = 1.0 * (truth == predicted).all(axis=1)
        confidence = np.where(predicted, probabilities, 1 - probabilities).min(axis=1).astype(float)
        return cls(scores, confidence, tuple(names), truth, predicted, truth & predicted, probabilities)

    def baseline(self, measure: str) -> tuple[str, Self]:
        counts = self.truth.sum(axis=0)
        order = np.argsort(-counts, kind="stable")
        given = len(counts)
        if measure == MICRO_F1.name:
            answers = len(self) * np.arange(1, len(counts) + 1)
            given = int(np.argmax(np.cumsum(counts[order]) / (counts.sum() + answers))) + 1
        row = np.isin(np.arange(len(counts)), order[:given]) & (counts > 0)
        predicted = np.broadcast_to(row, self.truth.shape)
        commonest = "the commonest label" if given == 1 else f"the {given} commonest labels"
        name = f"always giving {commonest if given < len(counts) else 'every label'}"
        return name, self.of(self.names, self.truth, predicted, predicted.astype(np.float32))


def average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns each label's average precision for each row of weights, or NaN if it has no examples."""
    by_example = np.ascontiguousarray(weights.T, float)
    columns = zip(truth.astype(bool).T, scores.T, strict=True)
    return np.stack([_average_precision(*pair, by_example) for pair in columns], axis=1)


def _average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Precision counts only at the scores of the label's examples, so the rest are summed between."""
    levels = np.unique(-scores[truth])
    steps = np.searchsorted(levels, -scores)

    def by_step(chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return (
            scipy.sparse.csr_array((np.ones(len(rows)), (steps[rows], rows)), (len(levels), len(scores)))
            @ weights
        )

    hits = by_step(truth)
    answers = by_step(steps < len(levels))
    precision = hits.cumsum(axis=0) / np.maximum(answers.cumsum(axis=0), 1e-12)
    return ratio((hits * precision).sum(axis=0), hits.sum(axis=0))


def _truth_and_ranks(rows: LabelRows) -> np.ndarray:
    """Takes ranks in place of probabilities, so that two models' rows are on one scale."""
    ranks = [np.sort(column).searchsorted(column) for column in rows.probabilities.T]
    return np.hstack([rows.truth, np.array(ranks, np.float32).T])


def _mean_average_precision(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    truth, ranks = np.hsplit(rows, 2)
    return mean_of_defined(average_precision(truth, ranks, weights))


MEAN_AVERAGE_PRECISION = Measure(
    "mean average precision", _truth_and_ranks, _mean_average_precision, size_by_class
)


_KEYS = {
    "mean_average_precision": MEAN_AVERAGE_PRECISION,
    "micro_f1": measures.MICRO_F1,
    "macro_f1": measures.MACRO_F1,
}


def score(rows: LabelRows, thresholds: Sequence[float | None], gain: float = 0) -> dict[str, Any]:
    """Returns the figures, from 0 to 1, with their 95% intervals. One that is undefined is None.

    `gain` is by how much the model is expected to beat these rows in macro F1, for its interval.
    """
    metrics: dict[str, Any] = {"examples": len(rows)}
    for key, measure in _KEYS.items():
        points, _, baseline = paired.against_baseline(measure, rows)
        metrics[key] = points.value / 100
        metrics[f"{key}_low"] = points.low / 100
        metrics[f"{key}_high"] = points.high / 100
        metrics[f"{key}_baseline"] = baseline / 100
    low, high = intervals.shifted(
        metrics["macro_f1"], metrics["macro_f1_low"], metrics["macro_f1_high"], gain
    )
    return metrics | {
        "macro_f1_low": low,
        "macro_f1_high": high,
        "exact_match": float(rows.scores.mean()),
        "labels": list(rows.names),
        "per_label": _per_label(rows, thresholds),
    }


def summary(metrics: dict[str, Any]) -> str:
    return (
        f"macro F1 {metrics['macro_f1']:.3f} (95% interval {metrics['macro_f1_low']:.3f} to "
        f"{metrics['macro_f1_high']:.3f}) on {metrics['examples']:,} examples; micro F1 "
        f"{metrics['micro_f1']:.3f}; mean average precision {metrics['mean_average_precision']:.3f}"
    )


def _f1_and_precision(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    truth, predicted, probabilities = np.hsplit(rows, 3)
    f1 = Counts(truth, predicted, truth * predicted).f1(weights)
    return np.stack([f1, average_precision(truth, probabilities, weights)], axis=1)


def _per_label(examples: LabelRows, thresholds: Sequence[float | None]) -> list[dict[str, Any]]:
    rows = np.hstack([examples.truth, examples.predicted, examples.probabilities])
    values = _f1_and_precision(rows, np.ones((1, len(rows))))[0]
    resampled = intervals.bootstrap(rows, _f1_and_precision)
    sizes, answers, hits = (matrix.sum(axis=0) for matrix in examples.counts())
    worth = examples.worth()
    per_label = []
    for n, label in enumerate(examples.names):
        figures: dict[str, Any] = {"label": label, "examples": int(sizes[n]), "threshold": thresholds[n]}
        figures |= {"misses": int(sizes[n] - hits[n]), "false_alarms": int(answers[n] - hits[n])}
        for key, total in (("precision", answers[n]), ("recall", sizes[n])):
            value = float(ratio(hits[n], total))
            figures |= _with_interval(key, value, intervals.wilson(value, worth * total) if total else None)
        for row, key in enumerate(("f1", "average_precision")):
            value = float(values[row, n])
            ends = intervals.widened(value, resampled[:, row, n], worth * sizes[n]) if sizes[n] else None
            figures |= _with_interval(key, value, ends)
        per_label.append(figures)
    return per_label


def _with_interval(key: str, value: float, ends: tuple[float, float] | None) -> dict[str, float | None]:
    low, high = map(float, ends) if ends else (None, None)
    return {key: None if np.isnan(value) else value, f"{key}_low": low, f"{key}_high": high}
