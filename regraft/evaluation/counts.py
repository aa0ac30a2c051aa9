"""F1 from counts by class, under any weighting of the examples."""

from typing import NamedTuple, Self

import numpy as np
import scipy


class Counts(NamedTuple):
    """Each has a row for each example, and a column for each class.

    Where a method takes `weights`, that has a column for each example. The result has a row for each of its
    rows, and NaN where a figure is undefined.
    """

    truth: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray

    def stacked(self) -> np.ndarray:
        return np.hstack(self)

    @classmethod
    def unstacked(cls, rows: np.ndarray) -> Self:
        return cls(*np.hsplit(rows, 3))

    def false_alarms(self) -> np.ndarray:
        return self.predicted.astype(np.int32) - self.hits

    def _totals(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns twice each class's hits, and its examples plus its predictions."""
        truth, predicted, hits = (scipy.sparse.csr_array(matrix.T, dtype=float) for matrix in self)
        return 2 * (hits @ weights.T).T, ((truth + predicted) @ weights.T).T

    def f1(self, weights: np.ndarray) -> np.ndarray:
        return ratio(*self._totals(weights))

    def micro_f1(self, weights: np.ndarray) -> np.ndarray:
        hits, totals = self._totals(weights)
        return np.nan_to_num(ratio(hits.sum(axis=1), totals.sum(axis=1)))


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def mean_of_defined(figures: np.ndarray) -> np.ndarray:
    """Returns each row's mean without its NaNs, or 0 if it has nothing else."""
    return np.nansum(figures, axis=1) / np.maximum((~np.isnan(figures)).sum(axis=1), 1)
