"""The fit_classifier step, for images."""

import functools

from regraft.backbones.vision.base import Architecture, KernelShape
from regraft.classification.features import Features
from regraft.classification.fitting import Assembled, fit
from regraft.classification.heads.head import Head
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.settings import ClassifierOptions
from regraft.tasks.images.network import files
from regraft.tasks.images.network.classifier import Network


def fit_classifier(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool = True
) -> ModelCard:
    """Is `fitting.fit`. A SavedModel is slow to export, and of no use if fine-tuning follows."""
    return fit(features_folder, backbone, out, options, functools.partial(_assemble, backbone, saved_model))


def _assemble(
    backbone: str, saved_model: bool, features: Features, head: Head, joined: list[int]
) -> Assembled:
    centres = head.centres
    kernel = centres and KernelShape(inputs=len(centres.mean), centres=centres.directions.shape[1])
    extracted = Architecture.model_validate(features.architecture)
    architecture = extracted.model_copy(update={"joined_blocks": joined, "kernel": kernel})
    network = Network.pretrained(architecture, backbone, len(features.labels))
    network.set_head(head)

    def write(card: ModelCard, folder: str) -> None:
        files.write_network(network, card.labels, folder, saved_model, objective_for(card), card.thresholds)

    return Assembled(architecture.model_dump(), architecture.blocks, write)
