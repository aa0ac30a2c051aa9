"""A question answering model, as `regraft.load` returns it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.errors import DamagedError, RegraftError, describe
from regraft.model_card import ModelCard
from regraft.parallel import batched
from regraft.settings import AnswerOptions, PredictOptions
from regraft.tasks.qa import decoding, squad, windows
from regraft.tasks.qa.decoding import AnswerConfig, AnswerPrediction
from regraft.tasks.qa.head import SPAN_HEAD
from regraft.tasks.qa.network import SIGNATURE, SpanNetwork
from regraft.tasks.qa.squad import Question
from regraft.tasks.qa.windows import Example, Window
from regraft.training.devices import has_gpu

# Windows are sorted by length within this many questions.
_SORT_BUFFER = 512
_XLA_MIN_QUESTIONS = 3000


def with_options(config: AnswerConfig, options: AnswerOptions) -> AnswerConfig:
    return config.model_copy(update=options.only(AnswerOptions).model_dump(exclude_none=True))


class Predictor:
    """Runs the network over questions. Validation, evaluation and prediction all go through here."""

    def __init__(self, checkpoint: EncoderCheckpoint, network: SpanNetwork) -> None:
        self._checkpoint = checkpoint
        self._forwards = {
            xla: tf.function(
                lambda inputs: network(inputs),
                input_signature=[SIGNATURE],
                jit_compile=xla,
                autograph=False,
            )
            for xla in (False, True)
        }
        self._batch_tokens = 32_768 if has_gpu() else 1024

    def read(
        self, questions: Sequence[Question], sizes: windows.WindowSizes
    ) -> Iterator[tuple[Example, list[np.ndarray]]]:
        """Each question with its windows' logits. Raises FloatingPointError if they are not finite."""
        xla = len(questions) >= _XLA_MIN_QUESTIONS and not has_gpu()
        for group in batched(questions, _SORT_BUFFER):
            examples = windows.make_examples(group, self._checkpoint.vocabulary, sizes)
            flat = [window for example in examples for window in example.windows]
            logits = iter(self._logits(flat, len(group), sizes.max_seq_length, xla))
            for example in examples:
                yield example, [next(logits) for _ in example.windows]

    def _logits(self, flat: Sequence[Window], questions: int, limit: int, xla: bool) -> list[np.ndarray]:
        pending = sorted(range(len(flat)), key=lambda index: len(flat[index].ids))
        results: dict[int, np.ndarray] = {}
        # XLA compiles for each shape, so under it lengths are rounded up and short batches filled.
        multiple, tokens, done = 16 if xla else 1, sum(len(window.ids) for window in flat), 0
        while pending:
            rows = max(1, self._batch_tokens // (-(-len(flat[pending[-1]].ids) // multiple) * multiple))
            indices = [pending.pop() for _ in range(min(len(pending), rows))]
            batch = [flat[index] for index in indices + indices[:1] * (rows - len(indices)) * xla]
            logits = self._forwards[xla](windows.pad_batch(batch, multiple, limit)).numpy()
            if not np.isfinite(logits).all():
                raise FloatingPointError
            results |= {index: logits[:, row, : len(flat[index].ids)] for row, index in enumerate(indices)}
            before, done = done, done + sum(len(flat[index].ids) for index in indices)
            progress.advance(done * questions // tokens - before * questions // tokens)
        return [results[index] for index in range(len(flat))]


class QuestionModel:
    def __init__(self, folder: str, options: PredictOptions) -> None:
        self.card = ModelCard.read(folder)
        try:
            checkpoint = EncoderCheckpoint(folder, head=SPAN_HEAD)
            weights = checkpoint.weights()
        except (RegraftError, FileNotFoundError) as error:
            raise DamagedError(describe(error)) from error
        config = with_options(AnswerConfig.model_validate(self.card.network), options)
        self.answering = config.model_copy(
            update={"sizes": windows.sizes(options, checkpoint.architecture, config.sizes)}
        )
        self._predictor = Predictor(checkpoint, SpanNetwork(checkpoint.architecture, weights))

    def predict(
        self, inputs: Mapping[str, Any] | Iterable[Mapping[str, Any] | Question]
    ) -> list[AnswerPrediction]:
        """An answer for each {"question": ..., "context": ...}, which may have an "id"."""
        rows = [inputs] if isinstance(inputs, Mapping) else list(inputs)
        questions = [_question(row, number) for number, row in enumerate(rows, start=1)]
        try:
            return [
                decoding.decode(example, logits, self.answering)
                for example, logits in self._predictor.read(questions, self.answering.sizes)
            ]
        except FloatingPointError:
            raise RegraftError("The model's output is not finite. Check its weights.") from None


def _question(row: Any, number: int) -> Question:
    if isinstance(row, Mapping):
        row = squad.question_from(dict(row), row.get("context"), str(number))
    if not isinstance(row, Question):
        raise RegraftError(f'Input {number} is not like {{"question": "...", "context": "..."}}.')
    if row.problem:
        raise RegraftError(f"Question {row.id} {row.problem}. Mend or remove it.")
    return dataclasses.replace(row, answers=None)
