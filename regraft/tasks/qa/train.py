"""Gives the training loop its batches, loss, validation and export for question answering."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax

from regraft import progress
from regraft.backbones.text.encoder import INPUTS
from regraft.backbones.text.weights import EncoderCheckpoint
from regraft.data.splits import TRAIN, VALIDATION
from regraft.errors import RegraftError
from regraft.evaluation.reference import Observations
from regraft.model_card import Score
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.storage import fingerprints
from regraft.tasks.qa import evaluate
from regraft.tasks.qa.backbone import HEAD_KERNEL, SPAN_HEAD
from regraft.tasks.qa.data import records
from regraft.tasks.qa.data.squad import UNANSWERABLE
from regraft.tasks.qa.decoding import AnswerConfig, decode
from regraft.tasks.qa.model import Predictor, with_options
from regraft.tasks.qa.network import SpanNetwork, new_head, write_saved_model
from regraft.tasks.qa.settings import QuestionSettings
from regraft.tasks.qa.windows import WindowSizes
from regraft.tokens.batching import SORTED_BATCHES, grouped_by_length
from regraft.tokens.encoders import provenance
from regraft.tokens.windows import pad_batch
from regraft.training.memory import allocating_weights
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Job, Recipe, Start

# Of each split, for the model's reference. On a CPU, BERT-base answers only a few in a second.
_OBSERVED_QUESTIONS = 500


class QuestionJob(Job):
    measure = "F1"
    variable_length: Sequence[str] = INPUTS

    def __init__(
        self, folder: str, start: Start, options: QuestionSettings, devices: Devices, work: str = ""
    ) -> None:
        if not start.folder:
            raise RegraftError("Question answering needs a pretrained model. Give fine_tune a backbone.")
        manifest = Manifest.read(folder)
        self._checkpoint = EncoderCheckpoint(start.folder, head=SPAN_HEAD)
        if manifest.settings["vocabulary"] != self._checkpoint.tokenizer.fingerprint:
            raise RegraftError("These records use another vocabulary. Preprocess them with this backbone.")
        self._windows = list(records.read_windows(folder, manifest, TRAIN))
        self._validation = list(records.read_questions(folder, manifest, VALIDATION))
        trained = records.read_questions(folder, manifest, TRAIN)
        self._sample = list(itertools.islice(trained, _OBSERVED_QUESTIONS))
        self._abstains = UNANSWERABLE in manifest.split(TRAIN).per_label
        sizes = WindowSizes.model_validate(manifest.settings)
        self._config = with_options(AnswerConfig(sizes=sizes), options)
        self.examples = len(self._windows)
        epochs = options.epochs_or_default
        self.recipe = Recipe.from_options(
            options,
            epochs=epochs,
            batch_size=min(options.batch_size or 12, self.examples),
            learning_rate=3e-5,
            weight_decay=0.01,
            patience=max(3, epochs // 2),
        )
        training = self.recipe.model_dump() | self._config.model_dump(exclude={"sizes"})
        self.made_from = provenance(start.folder, manifest, training)

        encoder = self._checkpoint.config
        weights = self._checkpoint.weights()
        self.validate_first = HEAD_KERNEL in weights
        weights = new_head(encoder.hidden_size, options.seed) | weights
        with devices.strategy.scope(), allocating_weights():
            self._network = SpanNetwork(encoder, weights, devices.precision)
        self.trainable: Sequence[keras.Variable] = self._network.trainable_variables(options.trainable_blocks)
        self.state: Sequence[keras.Variable] = self.trainable
        # XLA compiles for each length, so on a GPU there are only a few.
        self.xla = devices.gpu
        self._multiple = 64 if devices.gpu else 1
        self._predictor = Predictor(self._checkpoint.tokenizer, self._network, sizes)
        self._validated: dict[str, tuple[Score, float | None]] = {}

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable, decay="linear", epsilon=1e-6)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.recipe.seed, epoch])
        size = self.recipe.batch_size
        groups: list[Sequence[int]] = []
        template = self._checkpoint.tokenizer.template
        lengths = [len(window.ids) for window in self._windows]
        for pool in batched(rng.permutation(self.examples).tolist(), size * SORTED_BATCHES):
            groups += grouped_by_length(pool, lengths, size)
        seeds = rng.integers(2**31, size=self.examples, dtype=np.int32)
        for number in rng.permutation(len(groups))[skip:]:
            windows = [self._windows[index] for index in groups[number]]
            inputs = pad_batch(windows, template, self._multiple, self._config.sizes.max_seq_length)
            positions = np.array([(window.start, window.end) for window in windows], np.int32)
            yield inputs | {"positions": positions, "seeds": seeds[groups[number]]}

    def losses(self, batch: Batch) -> tf.Tensor:
        logits = self._network(batch, seed=batch["seeds"][0])
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.transpose(batch["positions"]), logits)
        return tf.reduce_mean(losses, axis=0)

    def _validate(self) -> tuple[Score, float | None]:
        """Returns the score and the null threshold. They are cached, as export needs the best epoch's."""
        if (key := fingerprints.of_weights(self.state)) in self._validated:
            return self._validated[key]
        always_answer = self._config.with_threshold(None)
        questions = self._validation
        texts = []
        odds = []
        losses = []
        with progress.meter("Validating", len(questions)):
            for example, logits in self._predictor.run(questions):
                prediction = decode(example, logits, always_answer)
                texts.append(prediction.answer)
                odds.append(prediction.null_odds)
                for window, pair in zip(example.windows, logits, strict=True):
                    losses.append(-log_softmax(pair, axis=1)[(0, 1), (window.start, window.end)].mean())
        threshold = self._config.null_score_diff_threshold
        if threshold is None and self._abstains:
            both = len({bool(question.answers) for question in questions}) > 1
            threshold = evaluate.best_threshold(texts, odds, questions) if both else 0.0
        answers = {
            question.id: "" if threshold is not None and null_odds > threshold else text
            for question, text, null_odds in zip(questions, texts, odds, strict=True)
        }
        score = Score(value=evaluate.score(answers, questions)["f1"], loss=float(np.mean(losses)))
        return self._validated.setdefault(key, (score, threshold))

    def validate(self) -> Score:
        return self._validate()[0]

    def observe(self) -> Observations:
        config = self._config.with_threshold(self._validate()[1])
        held_out = self._validation[:_OBSERVED_QUESTIONS]
        with progress.meter("Keeping a reference", len(self._sample) + len(held_out)):
            train, validation = (list(self._predictor.with_features(q, 0)) for q in (self._sample, held_out))
        return Observations(
            np.stack([features for _, _, features in train]),
            np.stack([features for _, _, features in validation]),
            np.array([decode(example, logits, config).score for example, logits, _ in validation]),
        )

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        weights = self._network.weights()
        self._checkpoint.write(weights, folder)
        # A copy in float32 and outside any strategy, so that it loads on any machine.
        write_saved_model(SpanNetwork(self._checkpoint.config, weights), folder)
        return [], self._config.with_threshold(self._validate()[1]).model_dump()
