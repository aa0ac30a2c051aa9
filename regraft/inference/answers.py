"""Predicts inputs one by one, so that a bad one costs only its own row, and decides what is answered."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from regraft import progress
from regraft.errors import BadInputError
from regraft.model_card import ModelCard
from regraft.parallel import ordered_map
from regraft.tasks.base import Inferred, Model, Task
from regraft.tasks.batch_inputs import Input


def predict_each(
    task: Task, model: Model, inputs: Iterable[Input], expected: int
) -> Iterator[tuple[Input, Inferred | None]]:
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

    text: str  # the label or the answer, before any threshold
    confidence: float
    ranked: list[tuple[str, float]]  # the likeliest, each with its confidence

    @classmethod
    def of(cls, task: Task, prediction: Any, top_k: int) -> "Answer":
        _, text, confidence = task.describe_prediction(None, prediction).values()
        ranked = task.rank(prediction, top_k)
        return cls(ranked[0][0] if text is None else text, confidence, ranked)

    def above(self, threshold: float) -> str | None:
        """Returns the answer, or None to abstain."""
        return self.text if self.confidence >= threshold else None


def threshold_for(card: ModelCard, given: float | None) -> float:
    """Returns the confidence that an answer needs: the user's, or else the model's own."""
    if given is not None:
        return given
    return card.abstention.threshold if card.abstention else 0


def describe(task: Task, given: Any, prediction: Any, threshold: float, top_k: int | None) -> dict[str, Any]:
    """Is `Task.describe_prediction` under a threshold. With `top_k`, it gains the list `top`."""
    fields, answer = task.describe_prediction(given, prediction), Answer.of(task, prediction, top_k or 1)
    _, answer_key, confidence_key = fields
    fields[answer_key] = answer.above(threshold)
    if top_k:
        fields["top"] = [{answer_key: text, confidence_key: value} for text, value in answer.ranked]
    return fields
