"""Predicts inputs one by one, so that a bad one costs only its own row, and decides what is answered."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from regraft import progress
from regraft.data import label_sets
from regraft.errors import BadInputError
from regraft.model_card import ModelCard
from regraft.parallel import ordered_map
from regraft.tasks import task_named
from regraft.tasks.base import Model, ModelOutput, Task
from regraft.tasks.batch_inputs import Input

_NO_LABEL = "(no label)"


def predict_each(
    task: Task, model: Model, inputs: Iterable[Input], expected: int
) -> Iterator[tuple[Input, ModelOutput | None]]:
    """Yields every input in order, without its value, and with its prediction or else a `problem`."""
    waiting = collections.deque[Input]()

    def prepared(found: Input) -> Input:
        try:
            return found if found.problem else replace(found, value=task.prepare(model, found.value))
        except BadInputError as error:
            return replace(found, problem=str(error))

    def usable() -> Iterator[Any]:
        for found in ordered_map(prepared, inputs):
            waiting.append(replace(found, value=None))
            if found.problem:
                progress.advance(rejected=1)
            else:
                yield found.value

    for inferred in task.infer(model, usable(), expected):
        while waiting[0].problem:
            yield waiting.popleft(), None
        yield waiting.popleft(), inferred
    yield from ((found, None) for found in waiting)


class Answer(NamedTuple):
    """A prediction, in the terms that every task shares."""

    text: str  # the labels or the answer, before any threshold of the user's
    confidence: float
    ranked: Sequence[tuple[str, float]]  # the likeliest, each with its confidence


class OneAnswer:
    """Words the predictions of a model that gives one answer, or abstains.

    Attributes:
        threshold: The confidence that an answer needs: the user's, or else the model's own.
        classes: What drift counts the answers by. Empty for a task without labels.
    """

    def __init__(self, task: Task, card: ModelCard, threshold: float | None, top_k: int | None) -> None:
        self._task, self._top_k, self.classes = task, top_k, card.labels
        self.threshold = (
            (card.abstention.threshold if card.abstention else 0) if threshold is None else threshold
        )
        self.ranks = min(top_k or 1, len(card.labels) or top_k or 1)

    def answer(self, prediction: Any) -> Answer:
        _, text, confidence = self._task.describe_prediction(None, prediction).values()
        ranked = self._task.rank(prediction, self.ranks)
        return Answer(ranked[0][0] if text is None else text, confidence, ranked)

    def describe(self, given: Any, prediction: Any) -> dict[str, Any]:
        """Is `Task.describe_prediction` under the threshold. With `top_k`, it gains the list `top`."""
        fields, answer = self._task.describe_prediction(given, prediction), self.answer(prediction)
        fields[self._task.answer_names[0]] = answer.text if answer.confidence >= self.threshold else None
        return fields | self._top(prediction)

    def _top(self, prediction: Any) -> dict[str, Any]:
        ranked = self._task.rank(prediction, self._top_k) if self._top_k else None
        return {"top": [dict(zip(self._task.answer_names, x, strict=True)) for x in ranked]} if ranked else {}

    def printed(self, fields: dict[str, Any]) -> list[tuple[str, float]]:
        """Takes what `describe` gave. Returns the answer and its confidence, and any further ones."""
        _, answer, confidence, *top = fields.values()
        pairs = [(answer or "", confidence), *(tuple(row.values()) for row in (top[0] if top else ()))]
        if top and answer is not None:
            pairs.remove(next((pair for pair in pairs[1:] if pair[0] == answer), pairs[-1]))
        return pairs

    def columns(self) -> list[str]:
        """Returns those of predictions.csv, between `input` and `where`."""
        ranks = (f"{name}_{rank + 1}" for rank in range(self.ranks) for name in self._task.answer_names)
        return [*self._task.answer_names, "unfamiliarity", "abstained", *ranks]

    def cells(self, answer: Answer, unfamiliarity: object) -> list[object]:
        abstains, ranked = answer.confidence < self.threshold, [x for pair in answer.ranked for x in pair]
        first = ["" if abstains else answer.text, answer.confidence, unfamiliarity, str(abstains).lower()]
        return [*first, *ranked, *[""] * (2 * self.ranks - len(ranked))]

    def counted(self, answer: Answer) -> list[str]:
        """Returns those of `classes` that an answer counts for."""
        return [answer.text] if self.classes else []


class SeveralLabels(OneAnswer):
    """Each label has its own threshold, unless the user gives one for all. The model never abstains."""

    def __init__(self, task: Task, card: ModelCard, threshold: float | None, top_k: int | None) -> None:
        super().__init__(task, card, 0, top_k)
        self._labels, self._own = card.labels, dict(zip(card.labels, card.thresholds or (), strict=True))
        self._thresholds = self._own if threshold is None else dict.fromkeys(card.labels, threshold)
        self.classes = [*card.labels, _NO_LABEL]

    @staticmethod
    def _given(probabilities: Iterable[tuple[str, float]], thresholds: dict[str, float]) -> list[str]:
        reached = (pair for pair in probabilities if pair[1] >= thresholds[pair[0]])
        return [label for label, _ in sorted(reached, key=lambda pair: -pair[1])]

    def answer(self, prediction: Any) -> Answer:
        pairs, given = list(prediction.probabilities.items()), set(prediction.labels)
        confidence = min(p if label in given else 1 - p for label, p in pairs)
        return Answer(label_sets.joined(prediction.labels), confidence, pairs)

    def describe(self, given: Any, prediction: Any) -> dict[str, Any]:
        labels = self._given(prediction.probabilities.items(), self._thresholds)
        fields = {"input": given, "labels": labels, "probabilities": prediction.probabilities}
        return fields | self._top(prediction)

    def printed(self, fields: dict[str, Any]) -> list[tuple[str, float]]:
        labels = [row["label"] for row in fields["top"]] if "top" in fields else fields["labels"]
        return [(label, fields["probabilities"][label]) for label in labels]

    def columns(self) -> list[str]:
        return ["labels", "unfamiliarity", *(f"probability_{label}" for label in self._labels)]

    def cells(self, answer: Answer, unfamiliarity: object) -> list[object]:
        labels = label_sets.joined(self._given(answer.ranked, self._thresholds))
        return [labels, unfamiliarity, *(round(p, 6) for _, p in answer.ranked)]

    def counted(self, answer: Answer) -> list[str]:
        return self._given(answer.ranked, self._own) or [_NO_LABEL]


def formatter_for(card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> OneAnswer:
    """Takes the user's --threshold and --top-k."""
    return (SeveralLabels if card.multi_label else OneAnswer)(task_named(card.task), card, threshold, top_k)
