"""A head for few labels or none: class names count as examples, and unlabelled examples get pseudo-labels.

Nothing here assumes that the classes are equally common. That would gain a little where they are, and cost
over twenty points where one has nine tenths of the examples.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse, special

from regraft.classification.heads.head import Centres, Head, unit_rows
from regraft.classification.heads.problem import HeadKind, Problem

# With more labels than this, names and unlabelled examples add nothing.
MOST_LABELLED = 4000
MOST_UNLABELLED = 10_000
# Of the unlabelled examples times the classes.
MOST_SCORES = 4_000_000
_CENTRES = 2000
_NEIGHBOURS = 5
_ROUNDS = 4
_PROPAGATIONS = 8
# The share of an example's pseudo-label that comes from its neighbours.
_SPREAD = 0.85
# In the last round its own guess counts so much more, or a rare class would be swallowed.
_OWN_SHARE = 0.3
_SHARPNESS = 3
# What the names and labels said at first counts so much in each round, which keeps a class from wandering.
_ANCHOR = 0.6
_PSEUDO_C = 3
_CHUNK_ROWS = 1024


class Guided(HeadKind):
    """Kernel ridge regression on the labelled examples and the names, plus one on any pseudo-labels.

    Args:
        names: The features of each class's name.
        unlabelled: Those of the examples without a label, in random order.
    """

    grid: Sequence[float] = (10,)

    def __init__(self, names: np.ndarray, unlabelled: np.ndarray) -> None:
        self.name = "kernel with class names" + " and pseudo-labels" * bool(len(unlabelled))
        self.names = unit_rows(names)
        self.unlabelled = unlabelled

    def likeness(self, vectors: np.ndarray) -> np.ndarray:
        """Returns the cosine of each example with each name."""
        return unit_rows(vectors) @ self.names.T

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        vectors = problem.vectors[:]
        mean = (self.unlabelled if len(self.unlabelled) else vectors).mean(axis=0)
        # Names lie apart from the examples, the more so from images, so each are centred on their own mean.
        directions = unit_rows(np.r_[vectors - mean, self.names - self.names.mean(axis=0)])
        centres = Centres(mean, np.ones_like(mean), directions.T)
        classes = np.r_[problem.labels, np.arange(problem.classes)]
        targets = np.eye(problem.classes, dtype=np.float32)[classes] - 1 / problem.classes
        weights = np.r_[problem.weights() if len(vectors) else [], np.ones(problem.classes)]
        products = np.exp(directions @ directions.T - 1)
        bias = np.zeros(problem.classes, np.float32)
        for c in grid:
            kernel = linalg.solve(products + np.diag(1 / (c * weights)), targets, assume_a="pos")
            head = Head(kernel.astype(np.float32), bias, centres)
            yield self._self_trained(head, problem.labels) if len(self.unlabelled) else head

    def _self_trained(self, supervised: Head, labels: np.ndarray) -> Head:
        assert supervised.centres
        identity = np.eye(len(self.names), dtype=np.float32)
        known = supervised.centres.directions
        # Regression favours the classes that have the most labels, and their means do not.
        means = unit_rows(np.r_[identity[labels], identity].T @ known.T)
        learnt = _mixed(supervised.logits(self.unlabelled), self._directions @ means.T, 0.5)
        trust = len(labels) / known.shape[1]
        nearest = (known.T[: len(labels)] @ self._directions.T).argmax(axis=1)
        first = _mixed(learnt, self.likeness(self.unlabelled), trust)
        directions, solver = self._regression
        kernel = solver @ identity[self._pseudo_labels(first, nearest, identity[labels])]
        centres = replace(supervised.centres, directions=np.c_[directions, known])
        return Head(np.r_[kernel, max(trust, 0.1) * supervised.kernel], supervised.bias, centres)

    def _pseudo_labels(self, first: np.ndarray, fixed: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """In turns, spreads the guesses among neighbours, and moves each class to the examples it has.

        Args:
            first: Each unlabelled example's scores.
            fixed: The unlabelled example nearest to each labelled one.
            targets: Their labels, as rows with a 1.
        """
        vectors = unit_rows(self.unlabelled)
        scores = first
        for _ in range(_ROUNDS):
            own = special.softmax(_SHARPNESS * _standardised(scores), axis=1)
            spread = own
            for _ in range(_PROPAGATIONS):
                spread = _SPREAD * (self._graph @ spread) + (1 - _SPREAD) * own
                spread[fixed] = targets
            shares = np.square(spread) + 1e-12
            means = (shares / shares.sum(axis=0)).T @ vectors
            scores = _standardised(vectors @ means.T - np.square(means).sum(axis=1) / 2) + _ANCHOR * first
        return (spread + _OWN_SHARE * own).argmax(axis=1)

    @functools.cached_property
    def _directions(self) -> np.ndarray:
        return unit_rows(self.unlabelled - self.unlabelled.mean(axis=0))

    @functools.cached_property
    def _graph(self) -> sparse.csr_array:
        """Averages over each unlabelled example's neighbours, of which a small class can have only few."""
        count = len(self.unlabelled)
        if not (neighbours := min(count // (4 * len(self.names)), _NEIGHBOURS)):
            return sparse.eye_array(count, dtype=np.float32, format="csr")
        nearest = []
        for start in range(0, count, _CHUNK_ROWS):
            cosines = self._directions[start : start + _CHUNK_ROWS] @ self._directions.T
            np.fill_diagonal(cosines[:, start:], -2)
            nearest.append(np.argpartition(-cosines, neighbours, axis=1)[:, :neighbours].ravel())
        ends = np.arange(count).repeat(neighbours), np.concatenate(nearest)
        links = sparse.csr_array((np.ones(count * neighbours, np.float32), ends), (count, count))
        links = links + links.T
        return sparse.diags_array(1 / links.sum(axis=1)) @ links

    @functools.cached_property
    def _regression(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns centres, and what turns the unlabelled examples' targets into their coefficients."""
        centres = self._directions[:_CENTRES].T
        columns = np.exp(self._directions @ centres - 1).astype(np.float64)
        penalty = columns[:_CENTRES] + 1e-3 * np.eye(centres.shape[1])
        inverse = linalg.inv(columns.T @ columns + penalty / _PSEUDO_C)
        return centres, (inverse @ columns.T).astype(np.float32)


def _standardised(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / max(float(centred.std()), 1e-9)


def _mixed(one: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
    return _standardised(share * _standardised(one) + (1 - share) * _standardised(other))
