"""The examples that a classifier's report shows behind each cell of its confusion matrix, or each label."""

import collections
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from regraft.evaluation.label_matrices import LabelMatrices
from regraft.storage.documents import Document, Value

# The page holds a picture of each, so there are limits: in all, and for one cell.
_MAX_MISTAKES, _MAX_RIGHT = 200, 120
_MISTAKES_IN_CELL, _RIGHT_IN_CELL = 24, 6
MOST_CONFIDENT = 20
_MISTAKES_OF_A_KIND = 5


class GalleryItem(Value):
    """With several labels, `label` is the example's set, and `predicted` the one that it is shown for."""

    file: str
    label: str
    predicted: str
    probability: float
    heat: list[list[int]] | None = None  # in percent, for a mistake


class Gallery(Document):
    FILE: ClassVar[str] = "gallery.json"
    HOLDS: ClassVar[str] = "an evaluation"

    examples: list[GalleryItem]
    # The part of an image that the heat maps cover: the central share of its shorter side, or None for all.
    crop: float | None = None
    squeezed: bool = False  # if so, it is that share of both sides


def choose(labels: Sequence[str], predicted: Sequence[str], confidence: Sequence[float]) -> list[int]:
    """Returns the positions to show: a cell's most confident mistakes, or its least confident right answers.

    The most confident mistakes of all come first. Then each cell gets one before any gets two.
    """
    order = sorted(range(len(labels)), key=lambda n: -confidence[n])
    wrong = [n for n in order if labels[n] != predicted[n]]
    right = [n for n in reversed(order) if labels[n] == predicted[n]]

    def in_turns(positions: list[int], limit: int) -> list[int]:
        cells = collections.defaultdict(list)
        for n in positions:
            cells[labels[n], predicted[n]].append(n)
        largest_first = sorted(cells.values(), key=len, reverse=True)
        return [cell[turn] for turn in range(limit) for cell in largest_first if turn < len(cell)]

    mistakes = dict.fromkeys([*wrong[:MOST_CONFIDENT], *in_turns(wrong, _MISTAKES_IN_CELL)])
    return [*list(mistakes)[:_MAX_MISTAKES], *in_turns(right, _RIGHT_IN_CELL)[:_MAX_RIGHT]]


def choose_for_labels(found: LabelMatrices) -> list[tuple[int, int]]:
    """Returns where each label's worst misses and false alarms lie, the weakest labels first."""
    chosen = []
    for column in np.argsort(found.f1(np.ones((1, len(found.truth))))[0], kind="stable").tolist():
        truth, predicted, probabilities = (matrix[:, column] for matrix in found)
        for rows, sign in ((np.flatnonzero(truth & ~predicted), 1), (np.flatnonzero(predicted & ~truth), -1)):
            worst = rows[np.argsort(sign * probabilities[rows], kind="stable")[:_MISTAKES_OF_A_KIND]]
            chosen += [(row, column) for row in worst.tolist()]
    return chosen[: _MAX_MISTAKES + _MAX_RIGHT]
