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
from regraft.tasks.qa.decoding import Answering, AnswerPrediction
from regraft.tasks.qa.head import SPAN_HEAD
from regraft.tasks.qa.network import SIGNATURE, SpanNetwork
from regraft.tasks.qa.squad import Question
from regraft.tasks.qa.windows import Window, Windowed
from regraft.training.devices import has_gpu

# Windows are sorted by length within this many questions.
_QUESTIONS_AT_ONCE = 512
_XLA_PAYS_FROM = 3000


def with_options(how: Answering, options: AnswerOptions) -> Answering:
    return how.model_copy(update=options.only(AnswerOptions).model_dump(exclude_none=True))


class Reader:
    """Runs the network over questions. Validation, evaluation and prediction all go through here."""

    def __init__(self, checkpoint: EncoderCheckpoint, net: SpanNetwork) -> None:
        self._checkpoint = checkpoint
        self._forwards = {
            xla: tf.function(
                lambda inputs: net(inputs),
                input_signature=[SIGNATURE],
                jit_compile=xla,
                autograph=False,
            )
            for xla in (False, True)
        }
        self._tokens_at_once = 32_768 if has_gpu() else 1024

    def read(
        self, questions: Sequence[Question], sizes: windows.Sizes
    ) -> Iterator[tuple[Windowed, list[np.ndarray]]]:
        """Each question with its windows' logits. Raises FloatingPointError if they are not finite."""
        xla = len(questions) >= _XLA_PAYS_FROM and not has_gpu()
        for group in batched(questions, _QUESTIONS_AT_ONCE):
            items = windows.windowed(group, self._checkpoint.vocabulary, sizes)
            every = [window for item in items for window in item.windows]
            logits = iter(self._logits(every, len(group), sizes.max_seq_length, xla))
            for item in items:
                yield item, [next(logits) for _ in item.windows]

    def _logits(self, every: Sequence[Window], questions: int, most: int, xla: bool) -> list[np.ndarray]:
        left = sorted(range(len(every)), key=lambda index: len(every[index].ids))
        found: dict[int, np.ndarray] = {}
        # XLA compiles for each shape, so under it lengths are rounded up and short batches filled.
        multiple, tokens, done = 16 if xla else 1, sum(len(window.ids) for window in every), 0
        while left:
            rows = max(1, self._tokens_at_once // (-(-len(every[left[-1]].ids) // multiple) * multiple))
            chosen = [left.pop() for _ in range(min(len(left), rows))]
            batch = [every[index] for index in chosen + chosen[:1] * (rows - len(chosen)) * xla]
            logits = self._forwards[xla](windows.padded(batch, multiple, most)).numpy()
            if not np.isfinite(logits).all():
                raise FloatingPointError
            found |= {index: logits[:, row, : len(every[index].ids)] for row, index in enumerate(chosen)}
            before, done = done, done + sum(len(every[index].ids) for index in chosen)
            progress.advance(done * questions // tokens - before * questions // tokens)
        return [found[index] for index in range(len(every))]


class QuestionModel:
    def __init__(self, folder: str, options: PredictOptions) -> None:
        self.card = ModelCard.read(folder)
        try:
            checkpoint = EncoderCheckpoint(folder, head=SPAN_HEAD)
            weights = checkpoint.weights()
        except (RegraftError, FileNotFoundError) as error:
            raise DamagedError(describe(error)) from error
        how = with_options(Answering.model_validate(self.card.network), options)
        self.answering = how.model_copy(
            update={"sizes": windows.sizes(options, checkpoint.architecture, how.sizes)}
        )
        self._reader = Reader(checkpoint, SpanNetwork(checkpoint.architecture, weights))

    def predict(
        self, inputs: Mapping[str, Any] | Iterable[Mapping[str, Any] | Question]
    ) -> list[AnswerPrediction]:
        """An answer for each {"question": ..., "context": ...}, which may have an "id"."""
        rows = [inputs] if isinstance(inputs, Mapping) else list(inputs)
        questions = [_question(row, number) for number, row in enumerate(rows, start=1)]
        try:
            return [
                decoding.decode(item, logits, self.answering)
                for item, logits in self._reader.read(questions, self.answering.sizes)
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
