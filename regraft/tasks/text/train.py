"""Fine-tunes a text classifier: the `Job` that the shared training loop runs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from regraft.backbones.text.config import EncoderConfig
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.features import continued, provenance
from regraft.classification.heads.head import Head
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
from regraft.tasks.text.settings import TextSettings
from regraft.tokens import truncation
from regraft.tokens.batching import SORTED_BATCHES, grouped_by_length
from regraft.training.memory import allocating_weights
from regraft.training.optimizer import adamw
from regraft.training.protocol import Batch, Devices, Recipe, Start

# The default number of epochs is what gives about so many steps, within these bounds.
_STEPS = 2250
_MIN_EPOCHS = 2
_MIN_GPU_EPOCHS = 3
_MAX_EPOCHS = 10
_TOKEN_DROPOUT = 0.1


class TextRecipe(Recipe):
    trainable_blocks: int
    token_dropout: float  # the share of a text's tokens that each epoch leaves out
    class_weights: bool


def decide(options: TextSettings, config: EncoderConfig, examples: int, gpu: bool) -> TextRecipe:
    """Fills in the settings that the user left out. docs/text.md gives the reasons."""
    batch_size = min(options.batch_size or 32, examples)
    epochs = round(_STEPS / math.ceil(examples / batch_size))
    epochs = min(max(epochs, _MIN_GPU_EPOCHS if gpu else _MIN_EPOCHS), _MAX_EPOCHS)
    epochs = options.epochs or (math.ceil(epochs / 3) if options.preset == "fast" else epochs)
    return TextRecipe.from_options(
        options,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=1e-4 if config.hidden_size <= 384 else 3e-5 if config.hidden_size <= 768 else 1.5e-5,
        weight_decay=0.01,
        patience=max(3, epochs // 2),
        trainable_blocks=options.trainable_blocks or config.num_hidden_layers,
        # It costs a little signal, which pays only where each text is seen several times.
        token_dropout=_TOKEN_DROPOUT if epochs > _MIN_EPOCHS else 0,
        class_weights=options.class_weights,
    )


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
        self.scored_examples = self._validated
        self._checkpoint = checkpoint = TextCheckpoint(start.folder)
        self.validate_first = has_head(start)
        if self.validate_first:
            made_from = continued(card := ModelCard.read(start.folder), self._manifest, options.seed)
            architecture = TextArchitecture.model_validate(card.network)
            weights = checkpoint.model_weights()
        else:
            made_from = provenance(self._manifest, StrippedCheckpoint.read(start.folder), options.seed)
            architecture = architecture_for(checkpoint, self._manifest)
            weights = checkpoint.feature_weights()
            kernel = np.zeros((feature_width(checkpoint.config, weights), len(self._manifest.labels)))
            weights |= weights_of(Head(kernel, kernel[0]))
        self.recipe = decide(options, checkpoint.config, self.examples, devices.gpu)
        settings = made_from.settings | {"fine_tune": self.recipe.model_dump()}
        self.made_from = made_from.model_copy(update={"settings": settings}).with_versions()
        with devices.strategy.scope(), allocating_weights():
            self._network = TextNetwork(checkpoint.config, weights, architecture, devices.precision)
        self._network.scale_logits(self._objective.initial_logit_scale)
        self.trainable: Sequence[keras.Variable] = self._network.trainable_variables(
            self.recipe.trainable_blocks
        )
        self.state: Sequence[keras.Variable] = self.trainable
        # XLA compiles for each length, so on a GPU there are only a few.
        self.xla = devices.gpu
        self._multiple = 32 if devices.gpu else 1
        self._embedder = TextEmbedder(self._network, checkpoint.tokenizer)
        self._length = architecture.max_seq_length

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
        tokenizer = self._checkpoint.tokenizer
        prompt = self._network.architecture.prompt
        encoded = truncation.encode([record.data for record in records], tokenizer, self._length, prompt)
        kept = (rng.random(len(ids)) >= self.recipe.token_dropout for ids in encoded)
        texts = [ids[mask] if mask.any() else ids for ids, mask in zip(encoded, kept, strict=True)]
        groups = grouped_by_length(range(len(texts)), list(map(len, texts)), self.recipe.batch_size)
        targets = self._targets(records)
        seeds = rng.integers(2**31, size=len(texts), dtype=np.int32)
        for rows in (groups[number] for number in rng.permutation(len(groups))):
            inputs = truncation.padded([texts[n] for n in rows], tokenizer, self._length, self._multiple)
            yield inputs | {"labels": targets[rows], "seeds": seeds[rows]}

    def losses(self, batch: Batch) -> tf.Tensor:
        logits = self._network.classify(self._network.features(batch, seed=batch["seeds"][0]))
        return self._objective.losses(logits, batch["labels"], self._class_weights)

    def infer(self, records: Sequence[Record]) -> np.ndarray:
        features = self._embedder.vectors([record.data for record in records])
        return np.c_[self._network.classify(tf.constant(features)).numpy(), features]

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        labels = self._manifest.labels
        architecture = self._network.architecture
        calibration, _ = self._calibrated()
        # A copy in float32 and outside any strategy, so that the files load on any machine.
        copy = TextNetwork(self._checkpoint.config, self._network.weights(), architecture)
        copy.scale_logits(calibration.factor, calibration.shift)
        self._checkpoint.write_model(
            copy.weights(), architecture, labels, self._objective.problem_type, folder
        )
        write_saved_model(copy, self._objective, labels, self.observe().thresholds, folder)
        return labels, architecture.model_dump()
