"""How an entity tagger reads what it is sent, and how its export is run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regraft.errors import BadInputError
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Predictor
from regraft.tasks.entities.decoding import Tagging
from regraft.tasks.entities.tagger import Tagger
from regraft.tasks.exportable import FEATURES, Arrays
from regraft.tasks.runtime import Runtime
from regraft.tokens import exported
from regraft.tokens.windows import Window


class EntityPredictor(Predictor):
    fields: Mapping[str, type] = {"text": str}
    example = "Ready?"

    def prepare(self, value: Any) -> str:
        text = value.get("text", value.get("content")) if isinstance(value, Mapping) else value
        if not isinstance(text, str):
            raise BadInputError(f"it is of type {type(text).__name__}, and the model takes strings")
        if not text.strip():
            raise BadInputError("it is empty")
        return text


class EntityRuntime(EntityPredictor, Runtime):
    def __init__(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> None:
        super().__init__(folder, card, run)
        self._tagger = Tagger(exported.read_tokenizer(folder), Tagging.model_validate(card.network))

    def _run_windows(self, windows: Sequence[Window]) -> list[tuple[np.ndarray, np.ndarray]]:
        rows = exported.run_each(self._run, [one.ids for one in windows], self._tagger.tokenizer.template.pad)
        return [(row["logits"], row.get(FEATURES, np.zeros(0))) for row in rows]

    def infer(self, texts: Iterable[str], expected: int) -> Iterator[ModelOutput]:
        for prediction, _, _, features in self._tagger.tag(texts, self._run_windows):
            score = self._unfamiliarity(features if features.size else None)
            yield ModelOutput(replace(prediction, unfamiliarity=score), score)
