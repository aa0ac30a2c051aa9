"""Ridge regression on the TF-IDF of the n-grams that an input has, solved by conjugate gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from regraft.classification.heads.head import BUCKETS, Head, Ngrams, columns_of
from regraft.classification.heads.problem import HeadKind, Problem

# The commonest n-grams are kept, as many as give a layer of this many weights.
_MAX_WEIGHTS = 4_000_000
_SOLVER = {"rtol": 0.02, "maxiter": 60}


@dataclass(frozen=True)
class NgramRidge(HeadKind):
    name: str
    grid: Sequence[float]

    def fit(self, problem: Problem, grid: Sequence[float]) -> Iterator[Head]:
        assert problem.ngrams is not None
        if not (is_read := np.diff(problem.ngrams.indptr) > 0).all():
            yield from self.fit(problem.only(is_read), grid)
            return
        count = len(problem.labels)
        totals = np.bincount(problem.ngrams.indices, minlength=BUCKETS)
        buckets = np.flatnonzero(totals >= min(2, totals.max()))
        most = int(min(_MAX_WEIGHTS // problem.classes, problem.room.most_ngrams(problem.classes)))
        buckets = np.sort(buckets[np.argsort(-totals[buckets], kind="stable")[:most]])
        present = columns_of(problem.ngrams, buckets)
        targets = problem.memberships().astype(np.float32).toarray()
        weights = 1 + np.log((1 + count) / (1 + totals[buckets]), dtype=np.float32)
        lengths = np.sqrt(present @ np.square(weights) + 1e-12)
        inputs = sparse.diags_array(1 / lengths) @ present @ sparse.diags_array(weights)
        columns = inputs.T.tocsr()
        means = np.average(targets, axis=0, weights=problem.weights())
        duals = np.zeros(targets.size, np.float32)
        for c in grid:
            ridge = 1 / (c * problem.weights()[:, None])

            def product(flat: np.ndarray, ridge: np.ndarray = ridge) -> np.ndarray:
                values = flat.reshape(targets.shape)
                return (inputs @ (columns @ values) + values.sum(axis=0) / count + ridge * values).ravel()

            operator = linalg.LinearOperator((targets.size,) * 2, product, dtype=np.float32)
            duals, _ = linalg.cg(operator, (targets - means).ravel(), duals, **_SOLVER)
            solution = duals.reshape(targets.shape)
            layer = Ngrams(buckets, np.square(weights), columns @ solution * weights[:, None])
            # A class without examples is never chosen.
            bias = means + solution.sum(axis=0) / count - (means == 0)
            yield Head(np.zeros((1, problem.classes), np.float32), bias.astype(np.float32), ngrams=layer)


# Naive Bayes' weights, and other values of C, did no better on reviews, comments and intents.
NGRAMS = NgramRidge("n-grams", (4,))
