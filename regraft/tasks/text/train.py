"""Fine-tunes a text classifier: the `Job` that the shared training loop runs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.features import continued, provenance
from regraft.classification.heads.head import Head, ngram_rows
from regraft.classification.job import ClassifierJob, has_head
from regraft.classification.records import Record
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.parallel import batched
from regraft.records.streaming import shuffled
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.embedder import SORT_BUFFER, TextEmbedder
from regraft.tasks.text.features import architecture_for
from regraft.tasks.text.network import SIGNATURE, TextNetwork, feature_width, write_saved_model
from regraft.tasks.text.recipe import TextRecipe, decide
from regraft.tasks.text.settings import TextSettings
from regraft.tokens.batching import SORTED_BATCHES, grouped_by_length
from regraft.tokens.truncation import Tokens
from regraft.training.memory import allocating_weights
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Start


class TextJob(ClassifierJob):
    variable_length: Sequence[str] = tuple(SIGNATURE)
    inference_chunk = SORT_BUFFER
    recipe: TextRecipe

    def __init__(
        self, folder: str, start: Start, options: TextSettings, devices: Devices, work: str = ""
    ) -> None:
        if not start.folder:
            raise RegraftError("Text classification needs a pretrained model. Give fine_tune a `start`.")
        super().__init__(folder, FORMAT, options)
        self._checkpoint = checkpoint = TextCheckpoint(start.folder)
        self.validate_first = has_head(start)
        if self.validate_first:
            made_from = continued(card := ModelCard.read(start.folder), self._manifest, options.seed)
            architecture = TextArchitecture.model_validate(card.network)
            if not architecture.encoder:
                raise RegraftError("The starting model has only n-grams. Start from the backbone.")
            architecture = architecture.model_copy(update={"ngrams": False})
            weights = checkpoint.model_weights()
        else:
            made_from = provenance(self._manifest, StrippedCheckpoint.read(start.folder), options.seed)
            architecture = architecture_for(checkpoint, self._manifest)
            weights = checkpoint.feature_weights()
            kernel = np.zeros((feature_width(checkpoint.config, weights), len(self._manifest.labels)))
            weights |= weights_of(Head(kernel, kernel[0]))
        counts = self._manifest.counts
        windows = counts["windows"] / counts["texts"] if counts and architecture.max_tokens else 1
        self.recipe = decide(options, checkpoint.config, self.examples, devices.gpu, windows)
        settings = made_from.settings | {"fine_tune": self.recipe.model_dump()}
        self.made_from = made_from.model_copy(update={"settings": settings}).with_versions()
        with devices.strategy.scope(), allocating_weights():
            self._network = TextNetwork(checkpoint, weights, architecture, devices.precision)
        self._network.scale_logits(self._objective.initial_logit_scale)
        self.trainable: Sequence[keras.Variable] = self._network.trainable_variables(
            self.recipe.trainable_blocks
        )
        self.state: Sequence[keras.Variable] = self.trainable
        # XLA compiles for each length, so on a GPU there are only a few.
        self.xla = devices.gpu and windows == 1
        self._multiple = 32 if self.xla else 1
        self.usual_length = architecture.max_seq_length if windows > 1 else 0
        self._embedder = TextEmbedder(self._network)
        self.frozen_blocks = checkpoint.config.num_hidden_layers - self.recipe.trainable_blocks
        self.block_width = self._network.width

    def optimizer(self, steps: int) -> keras.Optimizer:
        return adamw(self.recipe, steps, self.trainable, decay="linear", epsilon=1e-6)

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        """Every worker reads all the records, which are small, so that all cut the same batches."""
        seed = [self.recipe.seed, epoch]
        size = self.recipe.batch_size
        records = shuffled(self._shards, self._train.spans(), np.random.default_rng(seed))
        pools = enumerate(batched(records, size * SORTED_BATCHES))
        done, skip = divmod(skip, SORTED_BATCHES)
        # Seeded by position, so that a resumed run draws what the killed one would have.
        cut = (self._cut(pool, np.random.default_rng([*seed, 1 + n])) for n, pool in pools if n >= done)
        return itertools.islice(itertools.chain.from_iterable(cut), skip, None)

    def _cut(self, pool: list[bytes], rng: np.random.Generator) -> Iterator[Batch]:
        records = list(map(self._parse, pool))

        def thinned(ids: np.ndarray) -> np.ndarray:
            kept = rng.random(len(ids)) >= self.recipe.token_dropout
            return ids[kept] if kept.any() else ids

        encoded = self._network.tokens_of([record.data for record in records])
        texts = [Tokens(list(map(thinned, tokens.parts))) for tokens in encoded]
        lengths = [sum(map(len, tokens.parts)) for tokens in texts]
        groups = grouped_by_length(range(len(texts)), lengths, self.recipe.batch_size)
        targets = self._targets(records)
        seeds = rng.integers(2**31, size=len(texts), dtype=np.int32)
        for rows in (groups[number] for number in rng.permutation(len(groups))):
            inputs = self._network.padded([texts[n] for n in rows], self._multiple)
            yield inputs | {"labels": targets[rows], "seeds": seeds[rows]}

    def losses(self, batch: Batch) -> tf.Tensor:
        inputs = {name: batch[name] for name in SIGNATURE}
        if self.usual_length:  # a part of a batch may be far shorter than the whole
            longest = tf.reduce_max(tf.reduce_sum(batch["attention_mask"], axis=1))
            inputs = {name: rows[:, :longest] for name, rows in inputs.items()}
        logits = self._network.classify(self._network.features(inputs, seed=batch["seeds"][0]))
        return self._objective.losses(logits, batch["labels"], self._class_weights)

    def infer(self, records: Sequence[Record]) -> np.ndarray:
        features = np.stack(list(self._embedder.compute(record.data for record in records)))
        return np.c_[self._network.classify(tf.constant(features)).numpy(), features]

    def ngrams_of(self, records: Sequence[Record]) -> sparse.csr_array:
        tokens = self._network.tokens_of([record.data for record in records])
        return ngram_rows(self._network.ngram_buckets(tokens))

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        labels = self._manifest.labels
        weights = self._network.weights()
        head = self._finished(Head(weights["head.weight"].T, weights["head.bias"]))
        weights |= weights_of(head)
        architecture = self._network.architecture.model_copy(update={"ngrams": bool(head.ngrams)})
        # A copy in float32 and outside any strategy, so that the files load on any machine.
        copy = TextNetwork(self._checkpoint, weights, architecture)
        self._checkpoint.write_model(weights, architecture, labels, self._objective.problem_type, folder)
        seen = self.observe()
        write_saved_model(copy, self._objective, labels, seen.thresholds, seen.scope, folder)
        return labels, architecture.model_dump()
