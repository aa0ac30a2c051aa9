"""A question answering model, as `regraft.load` returns it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.errors import DamagedError, RegraftError, describe
from regraft.evaluation.reference import Reference
from regraft.model_card import ModelCard
from regraft.parallel import batched
from regraft.settings import PredictOptions
from regraft.settings.qa import AnswerOptions
from regraft.tasks.base import ModelOutput
from regraft.tasks.python_inputs import refuse_table
from regraft.tasks.qa import windows
from regraft.tasks.qa.data.squad import Question, parse_question
from regraft.tasks.qa.decoding import AnswerConfig, AnswerPrediction, decode
from regraft.tasks.qa.head import SPAN_HEAD
from regraft.tasks.qa.network import SIGNATURE, SpanNetwork
from regraft.tasks.qa.windows import Example, WindowSizes, make_examples
from regraft.tokens.windows import Window, pad_batch
from regraft.training.devices import has_gpu
from regraft.training.memory import BatchLimit, allocating_weights, batch_tokens
from regraft.training.precision import inference_precision, overflowed

# Windows are sorted by length within this many questions.
_SORT_BUFFER = 512
_XLA_MIN_QUESTIONS = 3000


def with_options(config: AnswerConfig, options: AnswerOptions) -> AnswerConfig:
    """Overrides the configuration with the options that the user set."""
    return config.model_copy(update=options.only(AnswerOptions).model_dump(exclude_none=True))


class Predictor:
    """Runs the network over questions. Validation, evaluation and prediction all go through here."""

    def __init__(self, tokenizer: Tokenizer, network: SpanNetwork, sizes: WindowSizes) -> None:
        self._tokenizer, self._sizes = tokenizer, sizes
        self._forward = {
            xla: tf.function(
                lambda x: network.with_features(x), [SIGNATURE], autograph=False, jit_compile=xla
            )
            for xla in (False, True)
        }
        self._precision = network.precision
        self._float32 = tf.function(
            lambda x: network.in_float32().with_features(x), [SIGNATURE], autograph=False
        )
        self._limit = BatchLimit(
            batch_tokens(network.config.widest(sizes.max_seq_length), has_gpu()), "window"
        )

    def run(self, questions: Sequence[Question]) -> Iterator[tuple[Example, list[np.ndarray]]]:
        """Yields each question with its windows' logits. Raises FloatingPointError if they are not finite."""
        return ((example, logits) for example, logits, _ in self.with_features(questions, len(questions)))

    def with_features(
        self, questions: Iterable[Question], expected: int
    ) -> Iterator[tuple[Example, list[np.ndarray], np.ndarray]]:
        """Is `run`, with the mean of each question's windows' features. About `expected` will come in all."""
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
        """Runs windows in batches of similar length, and advances the progress meter by `questions`."""
        lengths = [len(window.ids) for window in inputs]
        pending = sorted(range(len(inputs)), key=lambda i: lengths[i])
        results: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        # XLA compiles for each shape, so under it lengths are rounded up and short batches filled.
        multiple, tokens, done = 16 if xla else 1, sum(lengths), 0
        while pending:
            length = -(-lengths[pending[-1]] // multiple) * multiple
            rows = self._limit.rows(length)
            indices = pending[-rows:][::-1]
            filler = indices[:1] * (rows - len(indices)) if xla else []
            batch = [inputs[i] for i in indices + filler]
            with self._limit.halving(len(batch), length):
                padded = pad_batch(batch, self._tokenizer.template, multiple, self._sizes.max_seq_length)
                logits, features = self._run(padded, xla)
                del pending[-rows:]
                results |= {i: (logits[row, :, : lengths[i]], features[row]) for row, i in enumerate(indices)}
                before, done = done, done + sum(lengths[i] for i in indices)
                progress.advance(done * questions // tokens - before * questions // tokens)
        return [results[i] for i in range(len(inputs))]

    def _run(self, batch: dict[str, np.ndarray], xla: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns logits of shape (windows, 2, tokens), and each window's features."""

        def as_arrays(outputs: tuple[tf.Tensor, tf.Tensor]) -> tuple[np.ndarray, np.ndarray]:
            return outputs[0].numpy().swapaxes(0, 1), outputs[1].numpy()

        logits, features = as_arrays(self._forward[xla](batch))
        if again := overflowed(logits, self._precision):
            inputs = {name: rows[again] for name, rows in batch.items()}
            logits[again], features[again] = as_arrays(self._float32(inputs))
        if not np.isfinite(logits).all():
            raise FloatingPointError
        return logits, features


class QuestionModel:
    def __init__(self, folder: str, options: PredictOptions, precision: str | None = None) -> None:
        """Opens a model folder. `precision` is a Keras dtype policy, by default that of this machine."""
        self.card = ModelCard.read(folder)
        try:
            checkpoint = EncoderCheckpoint(folder, head=SPAN_HEAD)
            weights = checkpoint.weights()
        except (RegraftError, FileNotFoundError) as error:
            raise DamagedError(describe(error)) from error
        config = with_options(AnswerConfig.model_validate(self.card.network), options)
        sizes = windows.choose_sizes(options, checkpoint.config, config.sizes)
        self.answering = config.model_copy(update={"sizes": sizes})
        with allocating_weights():
            self.network = SpanNetwork(checkpoint.config, weights, precision or inference_precision())
        self.tokenizer = checkpoint.tokenizer
        self._predictor = Predictor(self.tokenizer, self.network, sizes)
        self._reference = Reference.read(folder)

    def predict(self, inputs: Mapping | Iterable[Mapping | Question]) -> list[AnswerPrediction]:
        """Answers each {"question": ..., "context": ...}, which may have an "id"."""
        rows = [inputs] if isinstance(inputs, Mapping) else inputs
        refuse_table(rows, 'model.predict(frame.to_dict("records"))')
        questions = [_question(row, number) for number, row in enumerate(rows, start=1)]
        return [inferred.prediction for inferred in self.infer(questions, len(questions))]

    def infer(self, questions: Iterable[Question], expected: int) -> Iterator[ModelOutput]:
        """Implements `Task.infer`."""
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
