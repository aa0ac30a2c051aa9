"""The extract_features and fit_classifier steps, for texts."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from regraft import progress
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.embedder import CachedEmbedder
from regraft.classification.extraction import Extraction, View
from regraft.classification.features import Features
from regraft.classification.fitting import Assembled, fit
from regraft.classification.heads.head import SKETCH_WIDTH, Head
from regraft.classification.limits import MAX_NGRAMS
from regraft.classification.search_space import Choices, Space, fewer_blocks
from regraft.classification.view_search import extract_best
from regraft.data.splits import VALIDATION
from regraft.errors import RegraftError
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.objectives.calibration import MAX_VALIDATION_EXAMPLES
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.settings.data import DoubtKind
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.text import candidates, value
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.embedder import SORT_BUFFER, frozen_embedder
from regraft.tasks.text.network import TextNetwork, write_saved_model
from regraft.tasks.text.settings import DEFAULT_MAX_TOKENS, TextSettings
from regraft.tokens.coverage import UNREADABLE


def architecture_for(checkpoint: TextCheckpoint, manifest: Manifest) -> TextArchitecture:
    """Records of an earlier release were checked for one window, and are read so."""
    settings = manifest.settings
    architecture = checkpoint.architecture(settings["max_seq_length"])
    architecture = architecture.model_copy(update={"text_pair": settings.get("text_pair", False)})
    architecture = checkpoint.resized(architecture, None, settings.get("max_tokens"))
    is_long = manifest.counts.get("windows", 0) > manifest.counts.get("texts", 0)
    return architecture.model_copy(update={"long_texts": is_long and bool(architecture.max_tokens)})


def extract_features(asked: Extraction, options: TextSettings) -> Features:
    manifest = Manifest.read(asked.records_folder)
    # Records of an earlier release have no such count.
    tokens = manifest.counts.get("tokens", 100 * manifest.written) / max(manifest.written, 1) + 2
    # Those of the whole validation split are held in memory.
    validated = (
        min(manifest.splits[VALIDATION].records, MAX_VALIDATION_EXAMPLES)
        if VALIDATION in manifest.splits
        else 0
    )
    wants_ngrams = bool(asked.search and asked.search.tries_ngrams()) and 3 * tokens * validated < MAX_NGRAMS

    def view_of(backbone: str, choices: Choices) -> View:
        checkpoint = TextCheckpoint(local_folder(backbone))
        has_encoder = choices.get("encoder", True)
        with_ngrams = wants_ngrams or not has_encoder
        architecture = architecture_for(checkpoint, manifest).model_copy(update={"encoder": has_encoder})
        return View(
            StrippedCheckpoint.read(backbone).short_name() if has_encoder else "n-grams",
            backbone,
            functools.partial(
                frozen_embedder, architecture, with_ngrams=with_ngrams, precision=options.precision
            ),
            architecture.model_dump(),
            SORT_BUFFER,
            operations=has_encoder
            * tokens
            * checkpoint.config.operations(min(tokens, architecture.max_seq_length)),
            size_of=value.size_of,
            ngrams=with_ngrams * round(3 * tokens),
            ngrams_only=not has_encoder,
            read_names=_read_names if has_encoder and not architecture.text_pair else None,
        )

    may_change = asked.search and asked.search.searches("model")
    is_allowed = DoubtKind.UNKNOWN_TOKENS in (manifest.settings.get("allow") or "")
    required = (
        candidates.MULTILINGUAL.choices
        if may_change and UNREADABLE in manifest.counts and not is_allowed
        else {}
    )
    fallbacks = () if manifest.reading.classes else candidates.FALLBACKS  # n-grams say nothing of a name
    return extract_best(
        asked,
        FORMAT,
        Space(view_of, candidates.CHANGES, fallbacks, required, [[*fewer_blocks(6), *fallbacks]]),
    )


def _read_names(embedder: CachedEmbedder, names: list[str]) -> np.ndarray:
    return np.stack(list(embedder.compute(names)))


def extractor(backbone: str, options: TextSettings) -> Callable[[Any], Any]:
    """A text is a string in UTF-8; one, or a batch. A tuple holds several columns."""
    checkpoint = TextCheckpoint(backbone)
    usual = checkpoint.architecture(options.max_seq_length).model_copy(
        update={"text_pair": bool(options.text_pair)}
    )
    architecture = checkpoint.resized(usual, None, options.max_tokens or DEFAULT_MAX_TOKENS)
    embedder = frozen_embedder(architecture, backbone, 0, FeatureCache(), precision=options.precision)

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
    """Fits a head, and writes a model folder."""

    def assemble(
        backbone: str, features: Features, head: Head, ngrams_only: bool, joined: list[int]
    ) -> Assembled:
        checkpoint = TextCheckpoint(backbone)
        parts = {"hidden": "kernel" if head.centres else "none", "ngrams": bool(head.ngrams)}
        architecture = TextArchitecture.model_validate(features.architecture | parts)
        if ngrams_only:
            architecture = architecture.model_copy(update={"encoder": False, "sentence_layers": []})
            head = replace(head, kernel=np.zeros((SKETCH_WIDTH, len(head.bias)), np.float32))

        def write(card: ModelCard, scope: Scope | None, folder: str) -> None:
            weights = ({} if ngrams_only else checkpoint.feature_weights()) | weights_of(head)
            checkpoint.write_model(
                weights, architecture, card.labels, objective_for(card).problem_type, folder
            )
            if saved_model:
                network = TextNetwork(checkpoint, weights, architecture)
                write_saved_model(network, objective_for(card), card.labels, card.thresholds, scope, folder)
            has_no_choice = architecture.sentence_layers or features.made_from.reading.classes
            if not (checkpoint.fits_transformers(architecture) or has_no_choice):
                progress.note(
                    "Transformers cannot run this model. For one that it can, give --transformers-compatible"
                )

        return Assembled(architecture.model_dump(), checkpoint.config.num_hidden_layers, write)

    return fit(features_folder, backbone, out, options, assemble)
