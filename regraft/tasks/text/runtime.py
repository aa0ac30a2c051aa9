"""How a text classifier reads what it is sent, and how its export is run."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from regraft.errors import BadInputError, join_first
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Predictor
from regraft.tasks.exportable import FEATURES, Arrays
from regraft.tasks.runtime import Runtime
from regraft.tasks.text import value
from regraft.tasks.text.value import Text
from regraft.tokens import exported, truncation

_PAIR = ("text", "text_pair")


class TextPredictor(Predictor):
    def _reads(self, columns: list[str], text_pair: bool, takes_pairs: bool) -> None:
        self.columns = columns
        self._text_pair = text_pair
        self._takes_pairs = takes_pairs
        self.fields = dict.fromkeys(columns if len(columns) > 1 else _PAIR[: 1 + text_pair], str)
        self.example = ("Ready?", "Yes.") if text_pair else "Ready?"

    def parts_of(self, given: Any) -> Mapping[str, str]:
        parts = self._parts_in(given)
        names = self.fields if len(parts) <= len(self.fields) else _PAIR
        return dict.fromkeys(names, "") | dict(zip(names, parts, strict=False))

    def prepare(self, given: object) -> Text:
        parts = self._parts_in(given)
        if self._text_pair and len(parts) != 2:
            raise BadInputError(
                'the model reads pairs, like ["first text", "second text"] or a table of two columns'
            )
        is_pair = self._takes_pairs and len(parts) == 2
        if len(parts) not in (1, len(self.columns)) and not is_pair:
            raise BadInputError(f"it has {len(parts)} texts, and the model reads {len(self.columns)}")
        text = value.of_parts(parts, is_pair)
        if problem := value.problem_of(text):
            raise BadInputError(f"it {problem}" if is_pair else "it is empty")
        return text

    def _parts_in(self, given: object) -> Sequence[str]:
        parts: Any = [given] if isinstance(given, str) else given
        if isinstance(given, Mapping):
            choices = self.columns, ["text", "text_pair"], ["text"], ["content"]
            if not (names := next((names for names in choices if set(names) <= given.keys()), None)):
                lacking = (json.dumps(name or "text") for name in self.columns if name not in given)
                raise BadInputError(f"it lacks {join_first(lacking)}")
            if unread := [name for name in self.columns if name in given and name not in names]:
                raise BadInputError(f'it has "{unread[0]}", but not all of {join_first(self.columns)}')
            parts = [given[name] for name in names]
        if not isinstance(parts, list | tuple):
            parts = [parts]
        parts = ["" if part is None and len(parts) > 1 else part for part in parts]
        if odd := [type(part).__name__ for part in parts if not isinstance(part, str)]:
            raise BadInputError(f"it is of type {odd[0]}, and the model takes strings")
        return parts


class TextRuntime(TextPredictor, Runtime):
    def __init__(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> None:
        super().__init__(folder, card, run)
        told = card.network
        text_pair = told.get("text_pair", False)
        self._reads(told.get("columns") or [""], text_pair, told.get("takes_pairs", text_pair))
        self._reach = told.get("max_tokens", told["max_seq_length"])
        self._tokenizer = exported.read_tokenizer(folder)

    def infer(self, texts: Iterable[Text], expected: int) -> Iterator[ModelOutput]:
        examples = truncation.encode(list(map(value.parts_of, texts)), self._tokenizer, self._reach)
        template = self._tokenizer.template
        rows = exported.run_each(self._run, [tokens.wrapped(template) for tokens in examples], template.pad)
        for tokens, row in zip(examples, rows, strict=True):
            output = self._classified(row["probabilities"], row.get(FEATURES))
            yield output._replace(prediction=replace(output.prediction, truncated=tokens.truncated))
