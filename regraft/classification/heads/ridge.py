"""Ridge regression on one-hot labels: linear, or with an RBF kernel on a bounded number of centres.

Both have a closed form, whose time is linear in the examples and hardly depends on the classes. So has
their cross-validation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from regraft.classification.heads.head import Centres, Head, unit_rows
from regraft.classification.heads.problem import HeadKind, Problem

# Each centre is a feature vector that the model stores, so long ones get half as many.
MAX_CENTRES = 4096
_LONG_VECTOR = 1024
_CHUNK_ROWS = 1024
# Keeps the equations solvable when two centres are the same image.
_JITTER = 1e-3


@dataclass(frozen=True)
class _Basis:
    """The columns that labels are regressed on."""

    columns: Callable[[np.ndarray], np.ndarray]  # of some feature vectors
    penalty: np.ndarray  # coefficients cost their quadratic form in this, over C
    head: Callable[[np.ndarray, np.ndarray], Head]  # of coefficients and a bias


@dataclass(frozen=True)
class Ridge(HeadKind):
    name: str
    grid: Sequence[float]
    basis: Callable[[Problem], _Basis]
    kernel: Callable[[np.ndarray], np.ndarray]  # the same, of the `inner_products` of some examples

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        basis = self.basis(problem)
        roots = np.sqrt(problem.weights(), dtype=np.float64)
        gram = np.zeros(basis.penalty.shape)
        moments = np.zeros((len(basis.penalty), problem.classes))
        targets = sparse.diags_array(roots) @ (members := problem.memberships())
        for part in (slice(n, n + _CHUNK_ROWS) for n in range(0, len(roots), _CHUNK_ROWS)):
            # The normal equations need double precision.
            columns = basis.columns(problem.vectors[part]) * roots[part, None]
            # In place, and only the triangle that is factorised.
            linalg.blas.dsyrk(1, columns.T, 1, gram.T, lower=True, overwrite_c=True)
            moments += (targets[part].T @ columns).T
        # The scores of the classes that have examples add up to about 1.
        bias = -(members.sum(axis=0) == 0).astype(np.float32)
        equations = np.empty_like(gram)
        for c in grid:
            np.divide(basis.penalty, c, out=equations)
            factor = _cholesky(np.add(equations, gram, out=equations), _JITTER / c)
            coefficients = linalg.cho_solve((factor, True), moments, check_finite=False)
            yield basis.head(coefficients.astype(np.float32), bias)

    def cross_validate(
        self, problem: Problem, products: np.ndarray, groups: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yields, for each value of C, each example's logits from a fit on all the other groups.

        No fit is made: one inverse gives what each would have predicted, with every example as a centre.
        """
        kernel = self.kernel(products)
        weights = problem.weights()
        targets = problem.memberships().astype(np.float32).toarray()
        shared = [np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) > 1)]
        for c in self.grid:
            factor = _cholesky(kernel.astype(np.float64), _JITTER / c + 1 / (c * weights))
            root = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].astype(np.float32)
            duals = root.T @ (root @ targets)
            residuals = duals / np.einsum("ij,ij->j", root, root)[:, None]
            for rows in shared:
                columns = root[:, rows].astype(np.float64)
                residuals[rows] = np.linalg.solve(columns.T @ columns, duals[rows])
            yield targets - residuals


def inner_products(problem: Problem) -> np.ndarray:
    """Returns the mean product of the standardised features of every two examples."""
    mean, scale = problem.standardisation()
    standard = ((problem.vectors[:] - mean) / (scale * len(mean) ** 0.5)).astype(np.float32)
    return standard @ standard.T


def _cholesky(matrix: np.ndarray, diagonal: float | np.ndarray) -> np.ndarray:
    """Adds to a symmetric matrix's diagonal, and returns its lower factor in its place."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    # Transposed, as LAPACK would otherwise copy it.
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _centres(problem: Problem, most: float = MAX_CENTRES) -> Centres:
    """Draws examples from each class in turn, so that rare classes have centres too."""
    order = np.random.default_rng(problem.seed).permutation(len(problem.labels))
    classes = problem.objective.strata(problem.labels)
    by_class = order[np.argsort(classes[order], kind="stable")]
    labels = classes[by_class]
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    count = int(min(MAX_CENTRES // 2 if problem.vectors.shape[1] > _LONG_VECTOR else MAX_CENTRES, most))
    chosen = problem.vectors[by_class[np.argsort(turns, kind="stable")[:count]]]
    mean, scale = problem.standardisation()
    return Centres(mean, scale, unit_rows((chosen - mean) / scale).astype(np.float32).T)


def _rbf_kernel(products: np.ndarray) -> np.ndarray:
    lengths = np.maximum(np.sqrt(products.diagonal()), 1e-6)
    return np.exp(products / lengths / lengths[:, None] - 1)


def _rbf_basis(problem: Problem) -> _Basis:
    """This is the Nyström method. With every example as a centre, it is exact."""
    most = problem.room.most_centres(problem.vectors.shape[1], problem.classes, problem.ngrams is not None)
    centres = _centres(problem, most)
    penalty = np.exp(centres.directions.T @ centres.directions - 1)
    return _Basis(centres.similarities, penalty, lambda kernel, bias: Head(kernel, bias, centres))


def _linear_basis(problem: Problem) -> _Basis:
    """Long vectors are projected on the centres, which bounds the equations. The last column is constant."""
    centres = _centres(problem)
    width, count = centres.directions.shape
    axes = centres.directions if count < width else np.eye(width, dtype=np.float32)
    projection = axes / (centres.scale[:, None] * width**0.5)

    def columns(vectors: np.ndarray) -> np.ndarray:
        return np.pad((vectors - centres.mean) @ projection, ((0, 0), (0, 1)), constant_values=1)

    def head(coefficients: np.ndarray, bias: np.ndarray) -> Head:
        kernel = projection @ coefficients[:-1]
        return Head(kernel, bias + coefficients[-1] - centres.mean @ kernel)

    return _Basis(columns, linalg.block_diag(axes.T @ axes, 1), head)


RIDGE = Ridge("ridge", (1, 10), _linear_basis, lambda products: products + 1)
KERNEL = Ridge("kernel", (1, 10, 100), _rbf_basis, _rbf_kernel)
