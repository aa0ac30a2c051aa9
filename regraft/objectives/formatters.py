"""Words predictions for the terminal, the server and predictions.csv."""

import heapq
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regraft.data import label_sets
from regraft.evaluation.explanation import Explanation
from regraft.model_card import ModelCard

_NO_LABEL = "(no label)"
# Answers, each with its confidence.
Ranked = list[tuple[str, float]]


class ModelOutput(NamedTuple):
    """A prediction, with what a batch run and the server need besides."""

    prediction: Any
    unfamiliarity: float | None = None
    features: np.ndarray | None = None

    @property
    def truncated(self) -> bool:
        """Whether the input was too long to be read to its end."""
        return getattr(self.prediction, "truncated", False)

    @property
    def explanation(self) -> Explanation | None:
        return getattr(self.prediction, "explanation", None)

    def caveats(self) -> dict[str, Any]:
        """Returns what JSON says besides the prediction, which is usually nothing."""
        explained = {"explanation": self.explanation.as_json()} if self.explanation else {}
        return ({"truncated": True} if self.truncated else {}) | explained


class Reply(NamedTuple):
    """A prediction, in the terms that every task shares."""

    text: str  # the labels or the answer, before any threshold of the user's
    confidence: float
    ranked: Sequence[tuple[str, float]]  # the likeliest, each with its confidence


class Formatter(ABC):
    """Words the predictions of a model that gives one answer, or abstains. A subclass gives `best`.

    Args:
        card: The model's.
        threshold: The user's --threshold.
        top_k: The user's --top-k.

    Attributes:
        answer_key: What users' files call the answer, and `confidence_key` its confidence.
        threshold: The confidence that an answer needs: the user's, or else the model's own.
        classes: What drift counts the answers by. Empty for a task without labels.
    """

    answer_key = "answer"
    confidence_key = "score"

    def __init__(self, card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> None:
        trained = card.abstention.threshold if card.abstention else 0
        self.threshold = trained if threshold is None else threshold
        self._by_class = card.class_thresholds if threshold is None else {}
        self.classes = card.labels
        self.ranks = min(top_k or 1, len(card.labels) or top_k or 1)
        self._top_k = top_k

    @abstractmethod
    def best(self, prediction: Any) -> tuple[str, float]:
        """Returns the answer before any threshold, and its confidence."""

    def abstains(self, text: str, confidence: float) -> bool:
        return confidence < self._by_class.get(text, self.threshold)

    def rank(self, prediction: Any, count: int) -> Ranked:
        """Returns the likeliest answers."""
        return [self.best(prediction)]

    def identify(self, given: Any, prediction: Any) -> tuple[str, Any]:
        """Returns the key and the value by which a printed prediction names its input."""
        return "input", given

    def reply(self, prediction: Any) -> Reply:
        return Reply(*self.best(prediction), self.rank(prediction, self.ranks))

    def fields(self, prediction: Any) -> dict[str, Any]:
        """Returns a prediction for JSON, under the threshold. With --top-k, it has the list `top`."""
        text, confidence = self.best(prediction)
        answer = None if self.abstains(text, confidence) else text
        return {self.answer_key: answer, self.confidence_key: confidence} | self._top(prediction)

    def field_names(self) -> list[str]:
        """Returns the keys that `fields` always has."""
        return [self.answer_key, self.confidence_key]

    def _top(self, prediction: Any) -> dict[str, Any]:
        ranked = self.rank(prediction, self._top_k) if self._top_k else []
        top = [{self.answer_key: text, self.confidence_key: confidence} for text, confidence in ranked]
        return {"top": top} if top else {}

    def printed(self, prediction: Any) -> Ranked:
        """Returns the answer for the terminal, and with --top-k the further ones."""
        text, confidence = self.best(prediction)
        others = self.rank(prediction, self._top_k) if self._top_k else []
        if self.abstains(text, confidence):
            return [("", confidence), *others]
        if others:
            others.remove(next((pair for pair in others if pair[0] == text), others[-1]))
        return [(text, confidence), *others]

    def columns(self) -> list[str]:
        """Returns those of predictions.csv, between `input` and `where`."""
        keys = self.answer_key, self.confidence_key
        ranks = (f"{key}_{rank + 1}" for rank in range(self.ranks) for key in keys)
        return [*keys, "unfamiliarity", "abstained", *ranks]

    def cells(self, reply: Reply, unfamiliarity: object) -> list[object]:
        abstains = self.abstains(reply.text, reply.confidence)
        first = ["" if abstains else reply.text, reply.confidence, unfamiliarity, str(abstains).lower()]
        ranked = [cell for pair in reply.ranked for cell in pair]
        return [*first, *ranked, *[""] * (2 * self.ranks - len(ranked))]

    def counted(self, reply: Reply) -> list[str]:
        """Returns those of `classes` that a reply counts for."""
        return [reply.text] if self.classes else []


class OneLabel(Formatter):
    answer_key = "label"
    confidence_key = "probability"

    def best(self, prediction: Any) -> tuple[str, float]:
        return self.rank(prediction, 1)[0]

    def rank(self, prediction: Any, count: int) -> Ranked:
        return heapq.nlargest(count, prediction.probabilities.items(), operator.itemgetter(1))


class SeveralLabels(OneLabel):
    """Each label has its own threshold, unless the user gives one for all. The model never abstains."""

    def __init__(self, card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> None:
        super().__init__(card, 0, top_k)
        self.classes = [*card.labels, _NO_LABEL]
        self._labels = card.labels
        self._trained = dict(zip(card.labels, card.thresholds or (), strict=True))
        self._thresholds = self._trained if threshold is None else dict.fromkeys(card.labels, threshold)

    @staticmethod
    def _given(probabilities: Iterable[tuple[str, float]], thresholds: dict[str, float]) -> list[str]:
        reached = (pair for pair in probabilities if pair[1] >= thresholds[pair[0]])
        return [label for label, _ in sorted(reached, key=lambda pair: -pair[1])]

    def reply(self, prediction: Any) -> Reply:
        pairs = [(label, prediction.probabilities[label]) for label in self._labels]
        given = set(prediction.labels)
        confidence = min(p if label in given else 1 - p for label, p in pairs)
        return Reply(label_sets.joined(prediction.labels), confidence, pairs)

    def fields(self, prediction: Any) -> dict[str, Any]:
        labels = self._given(prediction.probabilities.items(), self._thresholds)
        return {"labels": labels, "probabilities": prediction.probabilities} | self._top(prediction)

    def field_names(self) -> list[str]:
        return ["labels", "probabilities"]

    def printed(self, prediction: Any) -> Ranked:
        if self._top_k:
            return self.rank(prediction, self._top_k)
        return [(label, prediction.probabilities[label]) for label in self.fields(prediction)["labels"]]

    def columns(self) -> list[str]:
        return ["labels", "unfamiliarity", *(f"probability_{label}" for label in self._labels)]

    def cells(self, reply: Reply, unfamiliarity: object) -> list[object]:
        labels = label_sets.joined(self._given(reply.ranked, self._thresholds))
        return [labels, unfamiliarity, *(round(p, 6) for _, p in reply.ranked)]

    def counted(self, reply: Reply) -> list[str]:
        return self._given(reply.ranked, self._trained) or [_NO_LABEL]
