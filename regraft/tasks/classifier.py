"""What the tasks that classify have in common."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from regraft.data import accounting
from regraft.tasks.base import ModelOutput, Task

if TYPE_CHECKING:
    from regraft.settings import PreprocessOptions

_MAX_VERTEX_MATRIX_CLASSES = 100


class ClassifierTask(Task):
    """Its models are `Classifier`s that have `infer` and `warm_up`."""

    def check_account(self, account: accounting.Account, options: PreprocessOptions) -> None:
        accounting.refuse_unclassifiable(account, options)

    def warm_up(self, model: Any) -> None:
        model.warm_up()

    def infer(self, model: Any, prepared: Iterable[Any], expected: int) -> Iterator[ModelOutput]:
        return model.infer(prepared, expected)

    def rank(self, prediction: Any, top_k: int) -> list[tuple[str, float]]:
        return heapq.nlargest(top_k, prediction.probabilities.items(), operator.itemgetter(1))

    def describe_prediction(self, given: Any, prediction: Any) -> dict[str, Any]:
        return {"input": given, "label": prediction.label, "probability": prediction.probability}

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if "per_label" in metrics:
            # The schema's other figures are at one threshold for all labels.
            return "classification", {"auPrc": metrics["mean_average_precision"]}
        # The schema lacks accuracy. With one label per example, that equals recall and precision at 1.
        at_one = dict.fromkeys(("recallAt1", "precisionAt1", "f1ScoreAt1"), metrics["accuracy"])
        figures: dict[str, Any] = {"confidenceMetrics": [{"confidenceThreshold": 0, **at_one}]}
        if len(labels := metrics["labels"]) <= _MAX_VERTEX_MATRIX_CLASSES:
            names = [{"id": str(index), "displayName": label} for index, label in enumerate(labels)]
            figures["confusionMatrix"] = {"annotationSpecs": names, "rows": metrics["confusion_matrix"]}
        return "classification", figures
