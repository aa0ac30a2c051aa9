"""The chance that an input is of any of a model's classes, from its confidence and its distance from them.

A model that may abstain multiplies its probabilities by that chance. So one threshold on the likeliest class
keeps out both doubtful answers and strangers, wherever the model runs.
"""

import io
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
import threadpoolctl

from regraft import storage
from regraft.errors import DamagedError
from regraft.model_card import ModelCard

FILE = "scope.npz"
# The share of strangers that a model expects, if it was shown none.
ASSUMED_SHARE = 0.1
_MOST_DIRECTIONS = 4096
_MOST_FOR_A_CLASS = 64
_MOST_EXAMPLES_OF_A_CLASS = 1000
# So that the directions sum a class up, and do not span its examples.
_EXAMPLES_PER_DIRECTION = 4
# A direction counts half if the class's unit vectors have this much energy along it.
_RIDGE = 0.3
# Of the answer's log-odds. In full they make the chance so sure that only doubtful inputs feel the distance.
_ODDS_WEIGHT = 1 / 3
# Of the distance beside those, each in its own standard deviations.
_DISTANCE_WEIGHT = 2
# Past this quantile of the held-out distances, the chance falls however sure the model is, and so steeply.
_FAMILIAR_SHARE = 0.99
_STEEPNESS = 6


def sample_size(classes: int) -> int:
    """Returns how many training examples to sum up, where each costs a pass through the network."""
    return min(max(1000, 60 * classes), 5000)


def most_scope_weights(classes: int, width: int) -> int:
    """Returns how many a scope may add to an export."""
    return width * min(_MOST_FOR_A_CLASS * classes, max(_MOST_DIRECTIONS, classes))


@dataclass(frozen=True)
class Subspaces:
    """For each class, the few directions in which its examples' features mostly lie."""

    mean: np.ndarray
    directions: np.ndarray  # (classes, directions, features), each scaled by how much it counts

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, classes: int) -> Self:
        mean = features.mean(axis=0, dtype=np.float32)
        most = np.clip(_MOST_DIRECTIONS // classes, 1, min(_MOST_FOR_A_CLASS, max(len(mean) // 4, 1)))
        ranks = np.minimum(np.bincount(labels, minlength=classes) // _EXAMPLES_PER_DIRECTION, most)
        directions = np.zeros((classes, max(ranks.max(), 1), len(mean)), np.float32)
        # On such small matrices BLAS's threads wait for one another, for minutes if a core is busy.
        with threadpoolctl.threadpool_limits(1):
            for label in np.flatnonzero(ranks):
                own = _unit(features[np.flatnonzero(labels == label)[:_MOST_EXAMPLES_OF_A_CLASS]] - mean)
                _, sizes, axes = np.linalg.svd(own, full_matrices=False)
                weighted = axes * (sizes / np.sqrt(sizes**2 + _RIDGE))[:, None]
                directions[label, : ranks[label]] = weighted[: ranks[label]]
        return cls(mean, directions)

    def distances(self, features: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Returns the share of each vector that its nearest class does not explain.

        With `labels`, a second column has that share as it would be without the example's own class.
        """
        rows = []
        for start in range(0, len(features), 1024):
            units = _unit(features[start : start + 1024, -len(self.mean) :] - self.mean)
            # For a few rows not BLAS, whose idle threads would spin on the cores that the network needs.
            along = np.einsum("ik,cdk->icd", units, self.directions, optimize=labels is not None)
            unexplained = 1 - np.square(along).sum(axis=2)
            rows.append([unexplained.min(axis=1)])
            if labels is not None:
                is_own = labels[start : start + 1024, None] == np.arange(len(self.directions))
                rows[-1].append(np.where(is_own, 1, unexplained).min(axis=1))
        return np.hstack(rows).T.astype(np.float64)


@dataclass(frozen=True)
class Scope:
    """The chance's log-odds are the lesser of two: those of the answer less the distance, and a bound."""

    subspaces: Subspaces
    odds_weight: float
    distance_weight: float
    bias: float
    edge: float  # the distance at which the bound is 0
    steepness: float  # of the bound

    @classmethod
    def fit(cls, subspaces: Subspaces, known: np.ndarray, strangers: np.ndarray, share: float) -> Self:
        """Takes the `signals` of held-out examples and of strangers, and the share that those are to have."""
        odds, distances = known.T
        spread = max(float(distances.std()), 1e-3)
        weight = _ODDS_WEIGHT * _DISTANCE_WEIGHT * float(odds.std()) / spread
        ours, theirs = (signals @ [_ODDS_WEIGHT, -weight] for signals in (known, strangers))

        def excess(bias: float) -> float:
            doubted = scipy.special.expit(-ours - bias).mean()
            trusted = scipy.special.expit(theirs + bias).mean()
            return (1 - share) * doubted - share * trusted

        reach = float(np.abs(np.r_[ours, theirs]).max()) + 30
        bias = scipy.optimize.brentq(excess, -reach, reach)
        edge = float(np.quantile(distances, _FAMILIAR_SHARE, method="higher")) + spread / _STEEPNESS
        return cls(subspaces, _ODDS_WEIGHT, weight, bias, edge, _STEEPNESS / spread)

    def chance(self, signals: np.ndarray) -> np.ndarray:
        return scipy.special.expit(np.minimum(*self._log_odds(*signals.T)))

    def confidence(self, signals: np.ndarray) -> np.ndarray:
        """Returns the scaled probability of the likeliest class."""
        return self.chance(signals) * scipy.special.expit(signals[:, 0])

    def _log_odds(self, odds: Any, distances: Any) -> tuple[Any, Any]:
        combined = self.odds_weight * odds - self.distance_weight * distances + self.bias
        return combined, self.steepness * (self.edge - distances)

    def chance_of(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        return self.chance(signals(logits, self.subspaces.distances(features)))

    def chance_in_graph(self, logits: Any, features: Any) -> Any:
        """Computes `chance_of` from tensors, as a column."""
        import tensorflow as tf

        classes, rank, width = self.subspaces.directions.shape
        units = tf.math.l2_normalize(features[:, -width:] - self.subspaces.mean, axis=-1)
        along = tf.matmul(units, self.subspaces.directions.reshape(-1, width).T)
        explained = tf.reduce_sum(tf.reshape(tf.square(along), (-1, classes, rank)), axis=2)
        distance = 1 - tf.reduce_max(explained, axis=1, keepdims=True)
        ranked = tf.math.top_k(logits, classes).values
        first, second = ranked[:, :1], ranked[:, 1:2]
        others = tf.reduce_sum(tf.exp(ranked[:, 1:] - second), axis=1, keepdims=True)
        return tf.sigmoid(tf.minimum(*self._log_odds(first - second - tf.math.log(others), distance)))

    def write(self, folder: str) -> None:
        numbers = [self.odds_weight, self.distance_weight, self.bias, self.edge, self.steepness]
        with storage.open_write(f"{folder}/{FILE}") as file:
            np.savez(file, mean=self.subspaces.mean, directions=self.subspaces.directions, numbers=numbers)

    @classmethod
    def beside(cls, card: ModelCard, folder: str) -> Self | None:
        """Returns a model folder's, if its card says that it has one."""
        if not card.scoped:
            return None
        try:
            with np.load(io.BytesIO(storage.read_bytes(f"{folder}/{FILE}"))) as stored:
                return cls(Subspaces(stored["mean"], stored["directions"]), *stored["numbers"].tolist())
        except (FileNotFoundError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            raise DamagedError(
                f"The model's {FILE} is missing or damaged, so it cannot tell when to abstain. "
                "Copy the whole model folder again."
            ) from None


def signals(logits: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns each example's log-odds of its likeliest class, and its distance from the nearest."""
    ranked = -np.sort(-logits.astype(np.float64), axis=1)
    return np.c_[ranked[:, 0] - scipy.special.logsumexp(ranked[:, 1:], axis=1), distances[:, 0]]


def without_own_class(logits: np.ndarray, labels: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Returns the `signals` that examples would have as strangers. Of two classes, one alone has no odds."""
    if (classes := logits.shape[1]) > 2:
        logits = logits[labels[:, None] != np.arange(classes)].reshape(len(logits), -1)
    return signals(logits, distances[:, 1:])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)).astype(np.float32)
