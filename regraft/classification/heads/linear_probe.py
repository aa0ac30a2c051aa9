"""Linear heads: a support vector machine and logistic regression, each folded into one dense layer.

One solver fits all classes at once, so that a step costs two matrix products however many there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize

from regraft.classification.heads.head import Head
from regraft.classification.heads.problem import HeadKind, Problem
from regraft.classification.heads.vector_file import Vectors, chunks
from regraft.objectives.linear_losses import Loss

_CHUNK_SCORES = 2**22
# Finding the principal axes takes the cube of the width.
_MAX_PRECONDITIONED_WIDTH = 4096
# An unfinished fit is judged on held-out data like any other.
_SOLVER = {"maxiter": 200, "maxcor": 8, "gtol": 0}


@dataclass(frozen=True)
class Linear(HeadKind):
    name: str
    grid: Sequence[float]
    loss: Literal["hinge", "log"]
    bias_penalty: float  # LIBLINEAR regularises the bias like any weight
    tolerance: float  # the solver stops when a step gains less than this share of the objective
    curvature: float = 0  # the loss's typical second derivative, if it is even enough to precondition by

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        mean, scale = problem.standardisation()

        def standard(vectors: np.ndarray) -> np.ndarray:
            return np.subtract(vectors, mean, dtype=np.float32) / scale

        # The last row, here and in the solution, is the bias.
        axes = None
        squares = np.zeros(len(mean) + 1)
        if self.curvature and len(mean) <= _MAX_PRECONDITIONED_WIDTH:
            parts = (standard(problem.vectors[rows]) for rows in chunks(problem.vectors))
            squares[:-1], axes = np.linalg.eigh(sum(part.T @ part for part in parts))
            squares[-1] = len(problem.labels)
        vectors = problem.mapped(lambda part: standard(part) if axes is None else standard(part) @ axes)
        present, labels = problem.objective.without_absent(problem.labels)
        loss = problem.objective.linear_losses[self.loss]
        solution = np.zeros((len(squares), len(present)))
        for c in grid:
            # Along principal axes, in these units, the objective is about equally steep in every direction.
            units = (1 + self.curvature * c * np.maximum(squares, 0))[:, None] ** -0.5
            solution = self._solve(loss, vectors, labels, problem.weights(), c, solution, units)
            # A class with no examples scores below the average of the others.
            full = np.repeat(solution.mean(axis=1, keepdims=True), problem.classes, axis=1)
            full[-1] -= 1
            full[:, present] = solution
            kernel = (full[:-1] if axes is None else axes @ full[:-1]) / scale[:, None]
            yield Head(kernel.astype(np.float32), (full[-1] - mean @ kernel).astype(np.float32))

    def _solve(
        self,
        loss: Loss,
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
            kernel = solution[:-1].astype(np.float32)
            bias = solution[-1].astype(np.float32)
            gradient = solution / c
            gradient[-1] *= self.bias_penalty
            total = float(np.vdot(gradient, solution)) / 2
            for part in (slice(n, n + size) for n in range(0, len(labels), size)):
                rows = vectors[part]
                summed, by_score = loss(rows @ kernel + bias, labels[part], weights[part])
                total += summed
                gradient[:-1] += (by_score.T @ rows).T
                gradient[-1] += by_score.sum(axis=0)
            return total, (gradient * units).ravel()

        options = _SOLVER | {"ftol": self.tolerance}
        result = optimize.minimize(
            objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return result.x.reshape(start.shape) * units


SVM = Linear(
    "svm",
    (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1),
    "hinge",
    bias_penalty=1,
    tolerance=1e-5,
    curvature=0.1,
)
LOGISTIC = Linear(
    "logistic",
    (1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 10),
    "log",
    bias_penalty=0,
    tolerance=1e-4,
)
