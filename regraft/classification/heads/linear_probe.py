"""Linear heads: a support vector machine and logistic regression, each folded into one dense layer.

One solver fits all classes at once, so that a step costs two matrix products however many there are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from regraft.classification.heads.head import Head
from regraft.classification.heads.problem import HeadKind, Problem
from regraft.classification.heads.vector_file import Vectors, chunks

# Takes some examples' scores, labels and weights. Returns their summed loss and its gradient by the scores.
Loss = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]

_CHUNK_SCORES = 2**22
# Finding the principal axes takes the cube of the width.
_MAX_PRECONDITIONED_WIDTH = 4096
# An unfinished fit is judged on held-out data like any other.
_SOLVER = {"maxiter": 200, "maxcor": 8, "gtol": 0}


def _squared_hinge(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Each class against the rest. As in LIBLINEAR, a weight counts for an example's own class alone."""
    own = np.arange(len(labels)), labels
    slack = np.maximum(1 + scores, 0)
    slack[own] = np.minimum(scores[own] - 1, 0)
    gradient = 2 * slack
    gradient[own] *= weights
    if scores.shape[1] == 2:  # the two problems are one
        gradient[own[0], 1 - labels] *= weights
    return float(np.einsum("ij,ij->i", gradient, slack).sum(dtype=np.float64)) / 2, gradient


def _cross_entropy(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    own = np.arange(len(labels)), labels
    scores = scores - scores.max(axis=1, keepdims=True)
    # Numbers that are too small to be normal slow a matrix product a hundredfold.
    gradient = np.exp(np.maximum(scores, -40))
    totals = gradient.sum(axis=1)
    gradient *= (weights / totals)[:, None]
    gradient[own] -= weights
    loss = float((weights * (np.log(totals) - scores[own])).sum(dtype=np.float64))
    # Two scores share what one would give, at half its penalty. Half the loss restores the meaning of C.
    return (loss / 2, gradient / 2) if scores.shape[1] == 2 else (loss, gradient)


def _hinge_of_each(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    slack = np.where(labels, np.minimum(scores - 1, 0), np.maximum(scores + 1, 0))
    return float((weights * np.square(slack).sum(axis=1)).sum(dtype=np.float64)), 2 * slack * weights[:, None]


def _log_loss_of_each(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    losses = (np.logaddexp(0, scores) - labels * scores).sum(axis=1)
    gradient = (special.expit(np.maximum(scores, -40)) - labels) * weights[:, None]
    return float((weights * losses).sum(dtype=np.float64)), gradient


@dataclass(frozen=True)
class Linear(HeadKind):
    name: str
    grid: Sequence[float]
    loss: Loss
    multi_label_loss: Loss  # each label is a problem of its own
    bias_penalty: float  # LIBLINEAR regularises the bias like any weight
    tolerance: float  # the solver stops when a step gains less than this share of the objective
    curvature: float = 0  # the loss's typical second derivative, if it is even enough to precondition by

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        mean, scale = problem.standardisation()

        def standard(vectors: np.ndarray) -> np.ndarray:
            return np.subtract(vectors, mean, dtype=np.float32) / scale

        # The last row, here and in the solution, is the bias.
        axes, squares = None, np.zeros(len(mean) + 1)
        if self.curvature and len(mean) <= _MAX_PRECONDITIONED_WIDTH:
            parts = (standard(problem.vectors[rows]) for rows in chunks(problem.vectors))
            squares[:-1], axes = np.linalg.eigh(sum(part.T @ part for part in parts))
            squares[-1] = len(problem.labels)
        vectors = problem.mapped(lambda part: standard(part) if axes is None else standard(part) @ axes)
        present, labels = np.arange(problem.classes), problem.labels
        if not problem.multi_label:
            present, labels = np.unique(labels, return_inverse=True)
        solution = np.zeros((len(squares), len(present)))
        for c in grid:
            # Along principal axes, in these units, the objective is about equally steep in every direction.
            units = (1 + self.curvature * c * np.maximum(squares, 0))[:, None] ** -0.5
            solution = self._solve(vectors, labels, problem.weights(), c, solution, units)
            # A class with no examples scores below the average of the others.
            full = np.repeat(solution.mean(axis=1, keepdims=True), problem.classes, axis=1)
            full[-1] -= 1
            full[:, present] = solution
            kernel = (full[:-1] if axes is None else axes @ full[:-1]) / scale[:, None]
            yield Head(kernel.astype(np.float32), (full[-1] - mean @ kernel).astype(np.float32))

    def _solve(
        self,
        vectors: Vectors,
        labels: np.ndarray,
        weights: np.ndarray,
        c: float,
        start: np.ndarray,
        units: np.ndarray,
    ) -> np.ndarray:
        """Minimises the summed loss plus the squared weights over 2 C, with L-BFGS."""
        size = max(
            1, _CHUNK_SCORES // (start.shape[1] if isinstance(vectors, np.ndarray) else max(start.shape))
        )

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            solution = flat.reshape(start.shape) * units
            kernel, bias = solution[:-1].astype(np.float32), solution[-1].astype(np.float32)
            gradient = solution / c
            gradient[-1] *= self.bias_penalty
            total = float(np.vdot(gradient, solution)) / 2
            for part in (slice(n, n + size) for n in range(0, len(labels), size)):
                loss, by_score = (self.multi_label_loss if labels.ndim > 1 else self.loss)(
                    (rows := vectors[part]) @ kernel + bias, labels[part], weights[part]
                )
                total += loss
                gradient[:-1] += (by_score.T @ rows).T
                gradient[-1] += by_score.sum(axis=0)
            return total, (gradient * units).ravel()

        options = _SOLVER | {"ftol": self.tolerance}
        found = optimize.minimize(
            objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return found.x.reshape(start.shape) * units


SVM = Linear(
    "svm",
    (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1),
    _squared_hinge,
    _hinge_of_each,
    bias_penalty=1,
    tolerance=1e-5,
    curvature=0.1,
)
LOGISTIC = Linear(
    "logistic",
    (1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 10),
    _cross_entropy,
    _log_loss_of_each,
    bias_penalty=0,
    tolerance=1e-4,
)
