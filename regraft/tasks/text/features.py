"""The extract_features and fit_classifier steps, for texts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.classification.extraction import Extraction, extract
from regraft.classification.features import Features
from regraft.classification.fitting import Assembled, fit
from regraft.classification.heads.head import Head
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.text import value
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.embedder import SORT_BUFFER, frozen_embedder
from regraft.tasks.text.network import TextNetwork, write_saved_model
from regraft.tasks.text.settings import DEFAULT_MAX_TOKENS, TextSettings


def architecture_for(checkpoint: TextCheckpoint, manifest: Manifest) -> TextArchitecture:
    """Records of an earlier release were checked for one window, and are read so."""
    settings = manifest.settings
    architecture = checkpoint.architecture(settings["max_seq_length"])
    architecture = architecture.model_copy(update={"text_pair": settings.get("text_pair", False)})
    return checkpoint.resized(architecture, None, settings.get("max_tokens"))


def extract_features(asked: Extraction, options: TextSettings) -> Features:
    architecture = architecture_for(
        TextCheckpoint(local_folder(asked.backbone)), Manifest.read(asked.records_folder)
    )
    factory = functools.partial(frozen_embedder, architecture)
    return extract(asked, FORMAT, factory, architecture.model_dump(), SORT_BUFFER)


def extractor(backbone: str, options: TextSettings) -> Callable[[Any], Any]:
    """A text is a string in UTF-8; one, or a batch. A tuple holds several columns."""
    checkpoint = TextCheckpoint(backbone)
    usual = checkpoint.architecture(options.max_seq_length).model_copy(
        update={"text_pair": bool(options.text_pair)}
    )
    architecture = checkpoint.resized(usual, None, options.max_tokens or DEFAULT_MAX_TOKENS)
    embedder = frozen_embedder(architecture, backbone, 0, FeatureCache())

    def vectors(*columns: np.ndarray) -> np.ndarray:
        parts = ([text.decode() for text in row] for row in zip(*columns, strict=True))
        texts = (value.of_parts(row, architecture.text_pair) for row in parts)
        return np.array(list(embedder.compute(texts)), np.float32).reshape(-1, embedder.width)

    def extract(texts: Any) -> Any:
        columns = list(map(tf.convert_to_tensor, texts if isinstance(texts, tuple) else [texts]))
        if any(column.dtype != tf.string for column in columns) or (options.text_pair and len(columns) != 2):
            raise RegraftError(
                "This model reads texts. Give it strings, or for pairs (first_texts, second_texts)."
            )
        flat = [tf.reshape(column, [-1]) for column in columns]
        features = tf.numpy_function(vectors, flat, tf.float32, stateful=False)
        features = tf.reshape(features, tf.concat([tf.shape(columns[0]), [embedder.width]], 0))
        return tf.ensure_shape(features, columns[0].shape.concatenate(embedder.width))

    return extract


def fit_classifier(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool = True
) -> ModelCard:
    """Fits a head, and writes a model folder. A SavedModel is of no use if fine-tuning follows."""

    def assemble(features: Features, head: Head, joined: list[int]) -> Assembled:
        checkpoint = TextCheckpoint(backbone)
        hidden = "kernel" if head.centres else "none"
        architecture = TextArchitecture.model_validate(features.architecture | {"hidden": hidden})

        def write(card: ModelCard, folder: str) -> None:
            weights = checkpoint.feature_weights() | weights_of(head)
            checkpoint.write_model(
                weights, architecture, card.labels, objective_for(card).problem_type, folder
            )
            if saved_model:
                network = TextNetwork(checkpoint, weights, architecture)
                write_saved_model(network, objective_for(card), card.labels, card.thresholds, folder)
            if head.centres and not architecture.sentence_layers:
                progress.note(
                    "Transformers has no kernel head. For one that it loads, give --classifier logistic"
                )

        return Assembled(architecture.model_dump(), checkpoint.config.num_hidden_layers, write)

    return fit(features_folder, backbone, out, options, assemble)
