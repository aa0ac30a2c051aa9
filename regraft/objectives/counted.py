"""The base of an objective whose answers are things with classes, such as spans."""

import numpy as np

from regraft.evaluation.measures import MACRO_F1, MICRO_F1
from regraft.evaluation.metrics import Marks
from regraft.evaluation.rows import CountRows
from regraft.objectives.base import Objective


class CountObjective(Objective):
    """Suits `CountRows`, whose names must be the card's `labels`. A subclass sets `formatter`."""

    measures = (MICRO_F1, MACRO_F1)

    def to_marks(self, rows: CountRows, measure: str) -> Marks:
        """Adds a cell for each example and class that has any count: both their indices, and the counts."""
        present = np.nonzero(rows.truth + rows.predicted)
        cells = np.transpose([*present, *(matrix[present] for matrix in rows.counts())])
        return (
            super()
            .to_marks(rows, measure)
            .model_copy(update={"names": list(rows.names), "counts": cells.tolist()})
        )

    def from_marks(self, marks: Marks) -> CountRows:
        stored = marks.model_extra or {}
        examples, classes, *values = np.array(stored["counts"], int).reshape(-1, 5).T
        counts = np.zeros((3, len(marks.points), len(stored["names"])), np.int32)
        counts[:, examples, classes] = values
        return CountRows(
            np.array(marks.points) / 100, np.array(marks.confidence), tuple(stored["names"]), *counts
        )
