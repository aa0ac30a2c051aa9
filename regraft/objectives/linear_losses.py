"""The losses of linear heads, in NumPy. Each returns their sum, and its gradient by the scores."""

from collections.abc import Callable

import numpy as np
import scipy

# Takes some examples' scores, targets and weights.
Loss = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]


def squared_hinge(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Each class against the rest. As in LIBLINEAR, a weight counts for an example's own class alone."""
    at_label = np.arange(len(labels)), labels
    slack = np.maximum(1 + scores, 0)
    slack[at_label] = np.minimum(scores[at_label] - 1, 0)
    gradient = 2 * slack
    gradient[at_label] *= weights
    if scores.shape[1] == 2:  # the two problems are one
        gradient[at_label[0], 1 - labels] *= weights
    return float(np.einsum("ij,ij->i", gradient, slack).sum(dtype=np.float64)) / 2, gradient


def cross_entropy(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    at_label = np.arange(len(labels)), labels
    scores = scores - scores.max(axis=1, keepdims=True)
    # Numbers that are too small to be normal slow a matrix product a hundredfold.
    gradient = np.exp(np.maximum(scores, -40))
    totals = gradient.sum(axis=1)
    gradient *= (weights / totals)[:, None]
    gradient[at_label] -= weights
    loss = float((weights * (np.log(totals) - scores[at_label])).sum(dtype=np.float64))
    # Two scores share what one would give, at half its penalty. Half the loss restores the meaning of C.
    return (loss / 2, gradient / 2) if scores.shape[1] == 2 else (loss, gradient)


def hinge_of_each(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    slack = np.where(labels, np.minimum(scores - 1, 0), np.maximum(scores + 1, 0))
    return float((weights * np.square(slack).sum(axis=1)).sum(dtype=np.float64)), 2 * slack * weights[:, None]


def log_loss_of_each(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    losses = (np.logaddexp(0, scores) - labels * scores).sum(axis=1)
    gradient = (scipy.special.expit(np.maximum(scores, -40)) - labels) * weights[:, None]
    return float((weights * losses).sum(dtype=np.float64)), gradient
