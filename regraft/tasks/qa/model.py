"""A question answering model, as `regraft.load` returns it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.errors import RegraftError
from regraft.evaluation.metrics import Scorer
from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.objectives.formatters import ModelOutput
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.base import Model
from regraft.tasks.qa import windows
from regraft.tasks.qa.backbone import SPAN_HEAD
from regraft.tasks.qa.data.records import read_questions
from regraft.tasks.qa.data.squad import Question, parse_question
from regraft.tasks.qa.decoding import AnswerConfig, AnswerPrediction, decode
from regraft.tasks.qa.evaluate import score_answers, write_predictions
from regraft.tasks.qa.network import SIGNATURE, SpanNetwork
from regraft.tasks.qa.runtime import QuestionPredictor
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import Example, WindowSizes, make_examples
from regraft.tokens.batching import BatchRunner
from regraft.tokens.encoders import reading_model_folder
from regraft.tokens.windows import Window, pad_batch
from regraft.training.devices import has_gpu
from regraft.training.memory import allocating_weights
from regraft.training.precision import inference_precision

# Windows are sorted by length within this many questions.
_SORT_BUFFER = 512
_XLA_MIN_QUESTIONS = 3000


def with_options(config: AnswerConfig, options: QuestionSettings) -> AnswerConfig:
    """Overrides the configuration with the options that the user set."""
    return config.model_copy(
        update=options.model_dump(include=set(AnswerConfig.model_fields), exclude_none=True)
    )


def _logits_and_features(network: SpanNetwork, batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
    logits, features = network.with_features(batch)
    return [tf.transpose(logits, (1, 0, 2)), features]


class Predictor:
    """Runs the network over questions. Validation, evaluation and prediction all go through here."""

    def __init__(self, tokenizer: Tokenizer, network: SpanNetwork, sizes: WindowSizes) -> None:
        self._tokenizer = tokenizer
        self._sizes = sizes
        self._runner = BatchRunner(network, _logits_and_features, SIGNATURE, sizes.max_seq_length, "window")

    def run(self, questions: Sequence[Question]) -> Iterator[tuple[Example, list[np.ndarray]]]:
        """Yields each question with its windows' logits. Raises FloatingPointError if they are not finite."""
        return ((example, logits) for example, logits, _ in self.with_features(questions, len(questions)))

    def with_features(
        self, questions: Iterable[Question], expected: int
    ) -> Iterator[tuple[Example, list[np.ndarray], np.ndarray]]:
        """Yields what `run` does, and the mean of the windows' features. About `expected` will come."""
        xla = expected >= _XLA_MIN_QUESTIONS and not has_gpu()
        for group in batched(questions, _SORT_BUFFER):
            examples = make_examples(group, self._tokenizer, self._sizes)
            outputs = iter(self._outputs([w for e in examples for w in e.windows], len(group), xla))
            for example in examples:
                logits, features = zip(*(next(outputs) for _ in example.windows), strict=True)
                yield example, list(logits), np.mean(features, axis=0)

    def _outputs(
        self, inputs: list[Window], questions: int, xla: bool
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns each window's logits and features, and advances the progress meter by `questions`."""
        lengths = [len(window.ids) for window in inputs]
        tokens = sum(lengths)
        done = 0
        # XLA compiles for each shape, so under it lengths are rounded up and short batches filled.
        multiple = 16 if xla else 1

        def run(chosen: list[int], room: int) -> list[tuple[np.ndarray, np.ndarray]]:
            nonlocal done
            filler = chosen[-1:] * (room - len(chosen)) if xla else []
            windows = [inputs[n] for n in chosen + filler]
            batch = pad_batch(windows, self._tokenizer.template, multiple, self._sizes.max_seq_length)
            logits, features = self._runner.forward(batch, xla)
            if not np.isfinite(logits).all():
                raise FloatingPointError
            before = done * questions // tokens
            done += sum(lengths[n] for n in chosen)
            progress.advance(done * questions // tokens - before)
            return [(logits[row, :, : lengths[n]], features[row]) for row, n in enumerate(chosen)]

        return self._runner.each(lengths, run, multiple)


class QuestionModel(QuestionPredictor, Model):
    def __init__(self, folder: str, options: QuestionSettings, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        self.card = ModelCard.read(folder)
        with reading_model_folder():
            checkpoint = EncoderCheckpoint(folder, head=SPAN_HEAD)
            weights = checkpoint.weights()
        config = with_options(AnswerConfig.model_validate(self.card.network), options)
        sizes = windows.choose_sizes(options, checkpoint.config, config.sizes)
        self.answering = config.model_copy(update={"sizes": sizes})
        with allocating_weights():
            self.network = SpanNetwork(
                checkpoint.config, weights, precision or inference_precision(options.precision)
            )
        self.tokenizer = checkpoint.tokenizer
        self._predictor = Predictor(self.tokenizer, self.network, sizes)
        self._reference = Reference.read(folder)

    def listed(self, inputs: Any) -> list[Any]:
        """An input is like {"question": ..., "context": ...}, and may have an "id"."""
        return [inputs] if isinstance(inputs, Mapping) else list(inputs)

    def predict_list(self, rows: list[Any]) -> list[AnswerPrediction]:
        questions = [_question(row, number) for number, row in enumerate(rows, start=1)]
        return [inferred.prediction for inferred in self.infer(questions, len(questions))]

    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        """Answers a split's questions as `predict` would, with the model's own tokenizer."""
        questions = list(read_questions(records, Manifest.read(records), split))
        threshold = self.answering.null_score_diff_threshold
        if threshold is None and any(question.answers == () for question in questions):
            progress.note("This model never abstains, so each unanswerable question counts as a mistake.")
        with progress.meter("Answering", len(questions), announce=True):
            predictions = self.predict(questions)
        write_predictions(predictions, out)
        return lambda rows: score_answers(
            [questions[n] for n in rows], [predictions[n] for n in rows], threshold
        )

    def infer(self, questions: Iterable[Question], expected: int) -> Iterator[ModelOutput]:
        unanswered = (dataclasses.replace(question, answers=None) for question in questions)
        try:
            for example, logits, features in self._predictor.with_features(unanswered, expected):
                score = float(self._reference.unfamiliarity(features[None])[0]) if self._reference else None
                answer = dataclasses.replace(decode(example, logits, self.answering), unfamiliarity=score)
                yield ModelOutput(answer, score, features)
        except FloatingPointError:
            raise RegraftError("The model's output is not finite. Check its weights.") from None


def _question(row: object, number: int) -> Question:
    if isinstance(row, Mapping):
        row = parse_question(dict(row), row.get("context"), str(number))
    if not isinstance(row, Question):
        raise RegraftError(f'Input {number} is not like {{"question": "...", "context": "..."}}.')
    if row.problem:
        raise RegraftError(f"Question {row.id} {row.problem}. Correct or remove it.")
    return row
