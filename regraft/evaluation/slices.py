"""--slice-by: scores for each value of the user's columns, and which of them are significantly worse."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from regraft.evaluation import paired
from regraft.evaluation.measures import Measure
from regraft.evaluation.rows import ScoredRows
from regraft.evaluation.verdict import Estimate

# The chance that any slice is called worse by luck.
_SIGNIFICANCE = 0.05
_ENDS = {"value": "", "low": "_low", "high": "_high"}

# By column and by value: `examples`, each measure with its interval, and whether the slice is `worse`.
SliceScores = dict[str, dict[str, dict[str, Any]]]


class Slice(NamedTuple):
    name: str
    examples: int
    score: Estimate
    worse: bool


def scores(
    rows: ScoredRows, slices: Mapping[str, Sequence[str]], measures: Sequence[Measure], unit: float
) -> SliceScores:
    """Returns metrics.json's `slices`.

    Args:
        rows: How the model did.
        slices: By column, each example's value.
        measures: Those to give, each with its interval.
        unit: What a perfect score is called.
    """
    tests = sum(len(set(values)) for values in slices.values())
    worth = rows.worth()

    def figures(inside: np.ndarray) -> dict[str, Any]:
        part = rows.take(inside)
        result: dict[str, Any] = {"examples": len(part)}
        for measure in measures:
            estimate = paired.estimate(measure, part)
            result |= {measure.key + _ENDS[end]: unit * points / 100 for end, points in estimate}
        return result | {"worse": _chance_of_so_few(rows.scores, inside, worth) * tests < _SIGNIFICANCE}

    cells = {column: np.array(values, object) for column, values in slices.items()}
    return {
        column: {value: figures(own == value) for value in sorted(set(own))} for column, own in cells.items()
    }


def _chance_of_so_few(scores: np.ndarray, inside: np.ndarray, worth: float) -> float:
    """Returns the p-value of Fisher's exact test against the other examples, each counted as its `worth`."""
    table = [[part.sum(), (1 - part).sum()] for part in (scores[inside], scores[~inside])]
    return float(stats.fisher_exact(np.round(worth * np.array(table)), "less").pvalue)


def listed(stored: SliceScores, measure: Measure, unit: float) -> list[Slice]:
    """Takes what `scores` returned. Lists the slices by column, the lowest score first."""

    def score(figures: dict[str, Any]) -> Estimate:
        return Estimate.of_shares(*(figures[measure.key + suffix] / unit for suffix in _ENDS.values()))

    return [
        Slice(paired.slice_name(column, value), figures["examples"], score(figures), figures["worse"])
        for column, values in stored.items()
        for value, figures in sorted(values.items(), key=lambda pair: pair[1][measure.key])
    ]
