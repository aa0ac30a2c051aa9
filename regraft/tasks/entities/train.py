"""Gives the training loop its batches, loss, validation and export for entity tagging."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from regraft import progress
from regraft.backbones.text.weights import Weights
from regraft.data.splits import TRAIN, VALIDATION
from regraft.errors import RegraftError
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations
from regraft.model_card import ModelCard, Score
from regraft.parallel import batched
from regraft.records.manifest import Manifest
from regraft.storage import fingerprints
from regraft.tasks.entities import recipe, scoring
from regraft.tasks.entities.backbone import DEFAULT_LENGTH, HEAD, TaggerCheckpoint, window_length
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.documents import Document
from regraft.tasks.entities.data.records import read_documents
from regraft.tasks.entities.decoding import Tagging
from regraft.tasks.entities.network import TagNetwork, runner, write_saved_model
from regraft.tasks.entities.objective import objective_for, times_predicted
from regraft.tasks.entities.settings import EntitySettings
from regraft.tasks.entities.tagger import INPUTS, Tagged, Tagger
from regraft.tasks.entities.targets import IGNORED, tagged_windows, token_tags
from regraft.tokens.batching import SORTED_BATCHES, grouped_by_length
from regraft.tokens.encoders import provenance
from regraft.tokens.padding import pad
from regraft.training.memory import allocating_weights
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Job, Recipe, Start

# Of the training texts, for the model's reference.
_OBSERVED_TEXTS = 300


class EntityJob(Job):
    variable_length: Sequence[str] = (*INPUTS, "tags")

    def __init__(
        self, folder: str, start: Start, options: EntitySettings, devices: Devices, work: str = ""
    ) -> None:
        if not start.folder:
            raise RegraftError("Entity tagging needs a pretrained model. Give fine_tune a backbone.")
        manifest = Manifest.read(folder)
        self._folder = folder
        self._labels = sorted(manifest.split(TRAIN).per_label)
        self._measure = objective_for(manifest).measure(options.measure)
        self.measure = self._measure.name
        self._checkpoint = TaggerCheckpoint(start.folder)
        config = self._checkpoint.config
        card = ModelCard.read(start.folder) if ModelCard.is_in(start.folder) else None
        earlier = Tagging.model_validate(card.network) if card and card.task == manifest.task else None
        length = window_length(
            config, options.max_seq_length, earlier.max_seq_length if earlier else DEFAULT_LENGTH
        )
        tagging = Tagging(tags=tags.iob2(self._labels), max_seq_length=length, viterbi=True)
        self._tagger = Tagger(self._checkpoint.tokenizer, tagging)
        self._windows = list(tagged_windows(read_documents(folder, TRAIN), self._tagger, self._labels))
        self.examples = len(self._windows)
        tokens = sum(len(window.ids) for window, _ in self._windows)
        epochs = recipe.epochs_for(options, tokens, devices.gpu)
        self.recipe = Recipe.from_options(
            options,
            epochs=epochs,
            batch_size=recipe.batch_size_for(options, tokens, self.examples),
            learning_rate=recipe.learning_rate_for(config.hidden_size, config.num_hidden_layers),
            weight_decay=0.01,
            patience=max(3, epochs // 2),
        )
        self.made_from = provenance(
            start.folder, manifest, self.recipe.model_dump() | {"max_seq_length": length}
        )
        self.validate_first = bool(earlier and earlier.tags == tagging.tags)
        with devices.strategy.scope(), allocating_weights():
            self._network = TagNetwork(config, self._first_weights(earlier, options.seed), devices.precision)
        # Most words are in no batch, and updating their embeddings would take much of a step.
        frozen = self._network.variables["embeddings.word_embeddings.weight"]
        trainable = self._network.trainable_variables(options.trainable_blocks)
        self.trainable: Sequence[keras.Variable] = [
            variable for variable in trainable if variable is not frozen
        ]
        self.state: Sequence[keras.Variable] = self.trainable
        # XLA compiles for each length, so on a GPU there are only a few.
        self.xla = devices.gpu
        self.xla_update = not devices.gpu
        self._multiple = 32 if devices.gpu else 1
        self._run = runner(self._network, self._tagger)
        self._validated: dict[str, tuple[Score, Observations]] = {}

    def _first_weights(self, earlier: Tagging | None, seed: int) -> Weights:
        """A new head starts from how common each tag is. An earlier model's keeps the tags that it had."""
        own = self._tagger.tagging.tags
        kernel = np.random.default_rng(seed).normal(0, 0.02, (len(own), self._checkpoint.config.hidden_size))
        counts = 1 + sum(
            np.bincount(numbers[numbers >= 0], minlength=len(own)) for _, numbers in self._windows
        )
        head = {
            f"{HEAD}.weight": kernel.astype(np.float32),
            f"{HEAD}.bias": np.log(counts / np.max(counts), dtype=np.float32),
        }
        if not earlier:
            return self._checkpoint.encoder_weights(self._checkpoint.tensors()) | head
        weights = self._checkpoint.model_weights(len(earlier.tags))
        for name, tag in itertools.product(head, set(own) & set(earlier.tags)):
            head[name][own.index(tag)] = weights[name][earlier.tags.index(tag)]
        return weights | head

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable, decay="linear", epsilon=1e-6)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.recipe.seed, epoch])
        size = self.recipe.batch_size
        lengths = [len(window.ids) for window, _ in self._windows]
        pools = batched(rng.permutation(self.examples).tolist(), size * SORTED_BATCHES)
        groups = [group for pool in pools for group in grouped_by_length(pool, lengths, size)]
        seeds = rng.integers(2**31, size=self.examples, dtype=np.int32)
        for number in rng.permutation(len(groups))[skip:]:
            windows, numbers = zip(*(self._windows[index] for index in groups[number]), strict=True)
            inputs = self._tagger.padded(windows, self._multiple)
            padded, _ = pad(numbers, IGNORED, self._multiple, self._tagger.tagging.max_seq_length)
            yield inputs | {"tags": padded, "seeds": seeds[groups[number]]}

    def losses(self, batch: Batch) -> tf.Tensor:
        logits, _ = self._network(batch, seed=batch["seeds"][0])
        counted = tf.cast(batch["tags"] != IGNORED, tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(batch["tags"], 0), logits)
        return tf.reduce_sum(losses * counted, axis=1) / tf.maximum(tf.reduce_sum(counted, axis=1), 1)

    def _tagged(self, split: str, limit: int | None = None) -> Iterator[tuple[Document, Tagged]]:
        documents, copies = itertools.tee(itertools.islice(read_documents(self._folder, split), limit))
        return zip(documents, self._tagger.tag((copy.text for copy in copies), self._run), strict=True)

    def _validate(self) -> tuple[Score, Observations]:
        """The results are cached, as the model's reference needs the best epoch's."""
        if (key := fingerprints.of_weights(self.state)) in self._validated:
            return self._validated[key]
        results = scoring.Results(self._labels)
        losses = []
        observed = list[Tagged]()
        with progress.meter("Validating", Manifest.read(self._folder).split(VALIDATION).examples):
            for document, tagged in self._tagged(VALIDATION):
                results.add(document.spans, tagged.prediction)
                numbers = token_tags(document, tagged.words, len(tagged.logits), self._labels)
                losses.append(-special.log_softmax(tagged.logits, axis=1)[np.arange(len(numbers)), numbers])
                observed += [tagged] if len(observed) < MAX_VALIDATION_VECTORS else []
        score = Score(value=self._measure(results.rows()), loss=float(np.concatenate(losses).mean()))
        features = np.stack([tagged.features for tagged in observed])
        predictions = [tagged.prediction for tagged in observed]
        confidence = np.array([prediction.confidence for prediction in predictions])
        seen = Observations(features[:0], features, confidence, times_predicted(predictions, self._labels))
        return self._validated.setdefault(key, (score, seen))

    def validate(self) -> Score:
        return self._validate()[0]

    def observe(self) -> Observations:
        seen = self._validate()[1]
        with progress.meter(
            "Keeping a reference", min(_OBSERVED_TEXTS, Manifest.read(self._folder).split(TRAIN).examples)
        ):
            train = np.stack([tagged.features for _, tagged in self._tagged(TRAIN, _OBSERVED_TEXTS)])
        return Observations(train, seen.validation, seen.confidence, seen.times_predicted)

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        weights = self._network.weights()
        self._checkpoint.write_model(weights, self._tagger.tagging.tags, folder)
        # A copy in float32 and outside any strategy, so that it loads on any machine.
        write_saved_model(TagNetwork(self._checkpoint.config, weights), folder)
        return self._labels, self._tagger.tagging.model_dump()
