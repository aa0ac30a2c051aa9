"""metrics.json where an example may have any number of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from regraft.evaluation import intervals, measures, paired
from regraft.evaluation.counts import Counts, ratio
from regraft.objectives.label_rows import MEAN_AVERAGE_PRECISION, LabelRows, average_precision

_KEYS = {
    "mean_average_precision": MEAN_AVERAGE_PRECISION,
    "micro_f1": measures.MICRO_F1,
    "macro_f1": measures.MACRO_F1,
}


def score(rows: LabelRows, thresholds: Sequence[float | None]) -> dict[str, Any]:
    """Returns the figures, from 0 to 1, with their 95% intervals. One that is undefined is None."""
    metrics: dict[str, Any] = {"examples": len(rows)}
    for key, measure in _KEYS.items():
        points, _, baseline = paired.against_baseline(measure, rows)
        metrics[key] = points.value / 100
        metrics[f"{key}_low"] = points.low / 100
        metrics[f"{key}_high"] = points.high / 100
        metrics[f"{key}_baseline"] = baseline / 100
    return metrics | {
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
    found = []
    for n, label in enumerate(examples.names):
        figures: dict[str, Any] = {"label": label, "examples": int(sizes[n]), "threshold": thresholds[n]}
        figures |= {"misses": int(sizes[n] - hits[n]), "false_alarms": int(answers[n] - hits[n])}
        for key, total in (("precision", answers[n]), ("recall", sizes[n])):
            value = float(ratio(hits[n], total))
            figures |= _with_interval(key, value, intervals.wilson(value, total) if total else None)
        for row, key in enumerate(("f1", "average_precision")):
            value = float(values[row, n])
            ends = intervals.widened(value, resampled[:, row, n], sizes[n]) if sizes[n] else None
            figures |= _with_interval(key, value, ends)
        found.append(figures)
    return found


def _with_interval(key: str, value: float, ends: tuple[float, float] | None) -> dict[str, float | None]:
    low, high = map(float, ends) if ends else (None, None)
    return {key: None if np.isnan(value) else value, f"{key}_low": low, f"{key}_high": high}
