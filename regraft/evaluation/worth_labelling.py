"""Chooses the inputs whose labels would teach a model most."""

from collections.abc import Iterable

import numpy as np

# The choice is made among so many inputs, each of which is compared with all the others.
MAX_CANDIDATES = 4000
_UNFAMILIAR_SHARE = 0.15


def choose(
    vectors: np.ndarray,
    worth: np.ndarray,
    size: int,
    *,
    labelled: np.ndarray | None = None,
    classes: Iterable[np.ndarray] = (),
    unfamiliar: np.ndarray | None = None,
) -> list[int]:
    """Returns positions, the most useful first. Each speaks for the most worth that no earlier one does.

    That is greedy facility location. The most doubtful inputs alone would be oddities and look-alikes.

    Args:
        vectors: The features of at most `MAX_CANDIDATES` inputs.
        worth: What a label like each one's would be worth.
        size: How many to choose.
        labelled: The features of the examples that have labels already.
        classes: For each class that must have a pick, which inputs may be of it.
        unfamiliar: Which inputs may well be out of scope. They get few places, unless no others are left.
    """
    mean = vectors.mean(axis=0)
    directions = _unit(vectors - mean)
    likeness = _likeness(directions, directions)
    covered = np.zeros(len(vectors), np.float32)
    if labelled is not None and len(labelled):
        covered = _likeness(directions, _unit(labelled - mean)).max(axis=1)
    # A gain can only fall, so each stays an upper bound until it is worked out again.
    gains = likeness @ worth
    is_open = np.ones(len(vectors), bool)
    is_odd = ~is_open if unfamiliar is None else unfamiliar
    wanted = list(classes)
    picks = list[int]()
    while len(picks) < min(size, len(vectors)):
        allowed = is_open
        if wanted and (own := is_open & wanted.pop(0)).any():
            allowed = own
        if is_odd[picks].sum() >= _UNFAMILIAR_SHARE * size and (allowed & ~is_odd).any():
            allowed = allowed & ~is_odd
        fresh = set[int]()
        while (best := int(np.where(allowed, gains, -1).argmax())) not in fresh:
            gains[best] = np.maximum(likeness[best] - covered, 0) @ worth
            fresh.add(best)
        picks.append(best)
        is_open[best] = False
        covered = np.maximum(covered, likeness[best])
    return picks


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)).astype(np.float32)


def _likeness(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    cosines = these @ those.T
    return np.square(cosines.clip(0, out=cosines), out=cosines)
