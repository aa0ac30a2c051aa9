"""The extract_features and fit_classifier steps, for images."""

import functools

from regraft import progress, storage
from regraft.backbones.vision import identify, siglip_text
from regraft.backbones.vision.base import Architecture
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.extraction import Extraction, View
from regraft.classification.features import Features
from regraft.classification.fitting import Assembled, fit
from regraft.classification.heads.head import Head
from regraft.classification.limits import MAX_JOINED_EXAMPLES
from regraft.classification.search_space import Choices, Space
from regraft.classification.view_search import extract_best
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.storage.cache import local_folder
from regraft.tasks.images import candidates
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network import files
from regraft.tasks.images.network.classifier import Network, kernel_shape
from regraft.tasks.images.network.embedder import frozen_embedder
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.images.tf_data import extractor

__all__ = ["extract_features", "extractor", "fit_classifier"]

# At the end of a run, the other workers wait for the last batch.
_BATCH_SIZE = 256


def extract_features(asked: Extraction, options: ImageSettings, batch_size: int = _BATCH_SIZE) -> Features:
    """Writes the features of image records."""
    manifest = Manifest.read(asked.records_folder)
    # Activations are worth keeping only where fine-tuning will find them.
    work = asked.cache.work if asked.for_fine_tuning and not asked.flags else ""
    activations = storage.resolve(work) if work and not storage.is_remote(work) else ""
    is_too_many = sum(split.records for split in asked.selected(manifest).values()) > MAX_JOINED_EXAMPLES
    if asked.join_blocks and is_too_many:
        progress.note(f"Past {MAX_JOINED_EXAMPLES:,} images, only the last block's features are kept")

    has_names = bool(manifest.reading.classes)

    def view_of(backbone: str, choices: Choices) -> View:
        architecture = identify.of_backbone(folder := local_folder(backbone)).at_size(options.image_size)
        if "scale" in choices:
            architecture = architecture.at_size(architecture.reduced_size(choices["scale"]))
        if choices.get("whole") or objective_for(manifest).needs_whole_input:
            architecture = architecture.uncropped()
        architecture = architecture.model_copy(update={"flips": "flips" in choices})
        joined = architecture.joinable_blocks if asked.join_blocks and not (is_too_many or has_names) else []
        network = architecture.model_copy(update={"joined_blocks": joined})
        name = f"{StrippedCheckpoint.read(backbone).short_name()} at {architecture.preprocessing.size} px"
        return View(
            name + ", uncropped" * ("whole" in choices) + ", with flips" * architecture.flips,
            backbone,
            functools.partial(frozen_embedder, network, activations=activations, precision=options.precision),
            architecture.model_dump(),
            batch_size,
            architecture.operations(sum(entry.size for entry in storage.walk(folder)) / 4),
            joined=joined,
            read_names=(lambda _, names: siglip_text.features(folder, names)) if has_names else None,
        )

    return extract_best(
        asked, FORMAT, Space(view_of, candidates.CHANGES, candidates.FALLBACKS, smaller=candidates.SMALLER)
    )


def fit_classifier(
    features_folder: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool = True
) -> ModelCard:
    """Fits a head, and writes a model folder."""
    return fit(features_folder, backbone, out, options, functools.partial(_assemble, saved_model))


def _assemble(
    saved_model: bool, backbone: str, features: Features, head: Head, ngrams_only: bool, joined: list[int]
) -> Assembled:
    extracted = Architecture.model_validate(features.architecture)
    architecture = extracted.model_copy(update={"joined_blocks": joined, "kernel": kernel_shape(head)})
    network = Network.pretrained(architecture, backbone, len(features.labels))
    network.set_head(head)

    def write(card: ModelCard, scope: Scope | None, folder: str) -> None:
        files.write_network(
            network, card.labels, folder, saved_model, objective_for(card), card.thresholds, scope
        )

    return Assembled(architecture.model_dump(), architecture.blocks, write)
