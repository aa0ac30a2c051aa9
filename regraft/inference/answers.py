"""Predicts inputs one by one, so that a bad one costs only its own row, and decides what is answered."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from regraft import progress
from regraft.errors import BadInputError
from regraft.model_card import ModelCard
from regraft.objectives.formatters import Formatter, ModelOutput
from regraft.parallel import ordered_map
from regraft.tasks import task_named
from regraft.tasks.base import Model
from regraft.tasks.inputs import Input


def predict_each(
    model: Model, inputs: Iterable[Input], expected: int
) -> Iterator[tuple[Input, ModelOutput | None]]:
    """Yields every input in order, without its value, and with its prediction or else a `problem`."""
    waiting = collections.deque[Input]()

    def prepared(item: Input) -> Input:
        try:
            return item if item.problem else replace(item, value=model.prepare(item.value))
        except BadInputError as error:
            return replace(item, problem=str(error))

    def usable() -> Iterator[Any]:
        for item in ordered_map(prepared, inputs):
            waiting.append(replace(item, value=None))
            if item.problem:
                progress.advance(rejected=1)
            else:
                yield item.value

    for inferred in model.infer(usable(), expected):
        while waiting[0].problem:
            yield waiting.popleft(), None
        yield waiting.popleft(), inferred
    yield from ((item, None) for item in waiting)


def formatter_for(card: ModelCard, threshold: float | None = None, top_k: int | None = None) -> Formatter:
    """Returns what words a model's predictions, under the user's --threshold and --top-k."""
    return task_named(card.task).objective_for(card).formatter(card, threshold, top_k)
