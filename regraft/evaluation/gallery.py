"""The examples that a classifier's report shows behind each cell of its confusion matrix, or each label."""

import collections
from collections.abc import Sequence
from typing import ClassVar

from regraft.data import label_sets
from regraft.storage.documents import Document, Value

# The page holds a picture of each, so there are limits: in all, and for one cell.
_MAX_MISTAKES = 200
_MAX_RIGHT = 120
MAX_ITEMS = _MAX_MISTAKES + _MAX_RIGHT
_MISTAKES_IN_CELL = 24
_RIGHT_IN_CELL = 6
MOST_CONFIDENT = 20


class GalleryItem(Value):
    """With several labels, `label` is the example's set, and `predicted` the one that it is shown for."""

    file: str
    label: str
    predicted: str
    probability: float
    heat: list[list[int]] | None = None  # in percent, for a mistake
    words: list[tuple[str, float]] | None = None  # likewise, a text's `Explanation.pieces`

    def is_wrong(self, labels: Sequence[str]) -> bool:
        """Tells whether it was wrongly given a label that the model knows by that name."""
        return self.predicted in labels and self.predicted not in label_sets.members(self.label)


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
