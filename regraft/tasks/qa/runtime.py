"""How a question model reads what it is sent, and how its export is run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regraft.errors import BadInputError
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Predictor
from regraft.tasks.exportable import FEATURES, Arrays
from regraft.tasks.qa.data.squad import Question, parse_question
from regraft.tasks.qa.decoding import AnswerConfig, decode
from regraft.tasks.qa.windows import make_examples
from regraft.tasks.runtime import Runtime
from regraft.tokens import exported

OUTPUTS = ("start_logits", "end_logits")


class QuestionPredictor(Predictor):
    fields: Mapping[str, type] = {"question": str, "context": str}
    example: Mapping[str, str] = {"question": "Where?", "context": "Here."}

    def prepare(self, value: Any) -> Question:
        question = value if isinstance(value, Question) else parse_question(value, value.get("context"), "1")
        if question.problem:
            raise BadInputError(f"it {question.problem}")
        return question

    def parts_of(self, value: Question) -> Mapping[str, str]:
        return {"question": value.question, "context": value.context}


class QuestionRuntime(QuestionPredictor, Runtime):
    def __init__(self, folder: str, card: ModelCard, run: Callable[[Arrays], Arrays]) -> None:
        super().__init__(folder, card, run)
        self._answering = AnswerConfig.model_validate(card.network | {"sizes": card.network})
        self._tokenizer = exported.read_tokenizer(folder)

    def infer(self, questions: Iterable[Question], expected: int) -> Iterator[ModelOutput]:
        unanswered = [replace(question, answers=None) for question in questions]
        examples = make_examples(unanswered, self._tokenizer, self._answering.sizes)
        sequences = [window.ids for example in examples for window in example.windows]
        remaining = iter(exported.run_each(self._run, sequences, self._tokenizer.template.pad))
        for example in examples:
            rows = [next(remaining) for _ in example.windows]
            logits = [np.stack([row[name] for name in OUTPUTS]) for row in rows]
            features = np.mean([row[FEATURES] for row in rows], axis=0) if FEATURES in rows[0] else None
            score = self._unfamiliarity(features)
            yield ModelOutput(replace(decode(example, logits, self._answering), unfamiliarity=score), score)
