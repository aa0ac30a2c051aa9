"""What the tasks that classify have in common."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from regraft.tasks.base import ModelOutput, Task

if TYPE_CHECKING:
    pass


class ClassifierTask(Task):
    """Its models are `Classifier`s that have `infer` and `warm_up`."""

    def warm_up(self, model: Any) -> None:
        model.warm_up()

    def infer(self, model: Any, prepared: Iterable[Any], expected: int) -> Iterator[ModelOutput]:
        return model.infer(prepared, expected)
