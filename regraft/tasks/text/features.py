"""The extract_features and fit_classifier steps, for texts."""

import functools

from regraft import progress
from regraft.classification.extraction import Extraction, extract
from regraft.classification.features import Features
from regraft.classification.fitting import Assembled, fit
from regraft.classification.heads.head import Head
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.storage.cache import local_folder
from regraft.tasks.text.checkpoint import TextArchitecture, TextCheckpoint, weights_of
from regraft.tasks.text.data.records import FORMAT
from regraft.tasks.text.embedder import SORT_BUFFER, frozen_embedder
from regraft.tasks.text.network import TextNetwork, write_saved_model
from regraft.tasks.text.settings import TextSettings


def architecture_for(checkpoint: TextCheckpoint, manifest: Manifest) -> TextArchitecture:
    return checkpoint.architecture(manifest.settings["max_seq_length"])


def extract_features(asked: Extraction, options: TextSettings) -> Features:
    architecture = architecture_for(
        TextCheckpoint(local_folder(asked.backbone)), Manifest.read(asked.records_folder)
    )
    factory = functools.partial(frozen_embedder, architecture)
    return extract(asked, FORMAT, factory, architecture.model_dump(), SORT_BUFFER)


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
                network = TextNetwork(checkpoint.config, weights, architecture)
                write_saved_model(network, objective_for(card), card.labels, card.thresholds, folder)
            if head.centres and not architecture.sentence_layers:
                progress.note(
                    "Transformers has no kernel head. For one that it loads, give --classifier logistic"
                )

        return Assembled(architecture.model_dump(), checkpoint.config.num_hidden_layers, write)

    return fit(features_folder, backbone, out, options, assemble)
