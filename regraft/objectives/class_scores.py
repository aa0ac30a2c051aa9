"""Classification metrics. Labels are compared by name, so ids never have to agree."""

import collections
from collections.abc import Sequence

from pydantic import Field

from regraft.evaluation.intervals import wilson
from regraft.objectives.class_rows import commonest
from regraft.storage.documents import Value

MAX_MATRIX_CLASSES = 1000


class ClassMetrics(Value):
    """One class's metrics. Each is None where it is undefined: with no examples, or no predictions."""

    label: str
    examples: int
    precision: float | None
    recall: float | None
    f1: float | None


class ClassificationScores(Value):
    examples: int
    accuracy: float
    accuracy_low: float  # the ends of its 95% Wilson interval
    accuracy_high: float
    balanced_accuracy: float
    macro_f1: float
    majority_label: str
    majority_baseline: float
    per_class: list[ClassMetrics]
    labels: list[str]
    # A row per true label. With too many labels for that, the cells that are not 0: row, column and count.
    confusion_matrix: list[list[int]] | None = Field(None, exclude_if=lambda rows: rows is None)
    confusion_cells: list[list[int]] | None = Field(None, exclude_if=lambda cells: cells is None)

    def summary(self, balanced: bool = False) -> str:
        low, high = self.accuracy_low, self.accuracy_high
        extra = f"balanced accuracy {self.balanced_accuracy:.1%}; " if balanced else ""
        return (
            f"accuracy {self.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}) on {self.examples:,} "
            f"examples; {extra}macro F1 {self.macro_f1:.3f}; majority baseline {self.majority_baseline:.1%}"
        )


def score(truth: Sequence[str], predicted: Sequence[str], labels: list[str]) -> ClassificationScores:
    """Computes accuracy, each class's metrics and the confusion matrix.

    Args:
        truth: Each example's true label.
        predicted: Each example's predicted label.
        labels: Every label, in the order of the matrix.
    """
    ids = {label: index for index, label in enumerate(labels)}
    cells = collections.Counter((ids[one], ids[other]) for one, other in zip(truth, predicted, strict=True))
    supports, answers = collections.Counter(truth), collections.Counter(predicted)
    counts = [(cells[n, n], supports[label], answers[label]) for n, label in enumerate(labels)]
    per_class = [
        ClassMetrics(
            label=label,
            examples=support,
            precision=hits / guesses if guesses else None,
            recall=hits / support if support else None,
            f1=2 * hits / (support + guesses) if support + guesses else None,
        )
        for label, (hits, support, guesses) in zip(labels, counts, strict=True)
    ]
    accuracy = sum(hits for hits, _, _ in counts) / len(truth)
    low, high = wilson(accuracy, len(truth))
    recalls = [row.recall for row in per_class if row.recall is not None]
    defined = [row.f1 for row in per_class if row.f1 is not None]
    majority, order, dense = commonest(truth), range(len(labels)), len(labels) <= MAX_MATRIX_CLASSES
    return ClassificationScores(
        examples=len(truth),
        accuracy=accuracy,
        accuracy_low=low,
        accuracy_high=high,
        balanced_accuracy=sum(recalls) / len(recalls),
        macro_f1=sum(defined) / len(defined),
        majority_label=majority,
        majority_baseline=truth.count(majority) / len(truth),
        per_class=per_class,
        labels=labels,
        confusion_matrix=[[cells.get((row, column), 0) for column in order] for row in order]
        if dense
        else None,
        confusion_cells=None if dense else [[*cell, count] for cell, count in sorted(cells.items())],
    )
