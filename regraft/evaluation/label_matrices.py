"""The figures of each label, where an example may have any number, under any weighting of the examples."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

MICRO_F1_NAME = "micro F1"


class LabelMatrices(NamedTuple):
    """Each has a row for each example, and a column for each label.

    Where a method takes `weights`, that has a column for each example. The result has a row for each of its
    rows, and NaN where a figure is undefined.
    """

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray

    def confidence(self) -> np.ndarray:
        """Returns for each example the probability that its least sure decision is right."""
        return np.where(self.predicted, self.probabilities, 1 - self.probabilities).min(axis=1).astype(float)

    def _totals(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns twice each label's hits, and its examples plus its predictions."""
        truth, predicted = (sparse.csr_array(matrix.T, dtype=float) for matrix in self[:2])
        return 2 * (truth.multiply(predicted) @ weights.T).T, ((truth + predicted) @ weights.T).T

    def f1(self, weights: np.ndarray) -> np.ndarray:
        return ratio(*self._totals(weights))

    def micro_f1(self, weights: np.ndarray) -> np.ndarray:
        hits, totals = self._totals(weights)
        return np.nan_to_num(ratio(hits.sum(axis=1), totals.sum(axis=1)))

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        by_example = np.ascontiguousarray(weights.T, float)
        columns = zip(self.truth.T, self.probabilities.T, strict=True)
        return np.stack([_average_precision(*pair, by_example) for pair in columns], axis=1)

    def best_constant(self, by_micro_f1: bool) -> tuple["LabelMatrices", str]:
        """Returns the best answer that ignores the input, and describes it."""
        counts = self.truth.sum(axis=0)
        order, given = np.argsort(-counts, kind="stable"), len(counts)
        if by_micro_f1:
            answers = len(self.truth) * np.arange(1, len(counts) + 1)
            given = int(np.argmax(np.cumsum(counts[order]) / (counts.sum() + answers))) + 1
        row = np.isin(np.arange(len(counts)), order[:given]) & (counts > 0)
        predicted = np.broadcast_to(row, self.truth.shape)
        commonest = "the commonest label" if given == 1 else f"the {given} commonest labels"
        text = f"always giving {commonest if given < len(counts) else 'every label'}"
        return LabelMatrices(self.truth, predicted, predicted.astype(np.float32)), text


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def mean_of_defined(figures: np.ndarray) -> np.ndarray:
    """Returns each row's mean without its NaNs, or 0 if it has nothing else."""
    return np.nansum(figures, axis=1) / np.maximum((~np.isnan(figures)).sum(axis=1), 1)


def _average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Precision counts only at the scores of the label's examples, so the rest are summed between."""
    levels = np.unique(-scores[truth])
    steps = np.searchsorted(levels, -scores)

    def by_step(chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return (
            sparse.csr_array((np.ones(len(rows)), (steps[rows], rows)), (len(levels), len(scores))) @ weights
        )

    hits, answers = by_step(truth), by_step(steps < len(levels))
    precision = hits.cumsum(axis=0) / np.maximum(answers.cumsum(axis=0), 1e-12)
    return ratio((hits * precision).sum(axis=0), hits.sum(axis=0))
