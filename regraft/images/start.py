"""The network that training starts from."""

import os

from regraft.checkpoints.strip import Backbone
from regraft.errors import RegraftError, some
from regraft.images import export, recognition
from regraft.images.network import Network
from regraft.model_card import ModelCard, Provenance
from regraft.records.manifest import Manifest
from regraft.settings import TrainingOptions
from regraft.task import Start


def has_head(start: Start) -> bool:
    return bool(start.folder) and not os.path.exists(f"{start.folder}/{Backbone.FILE}")


def build(
    start: Start, manifest: Manifest, options: TrainingOptions, precision: str
) -> tuple[Network, Provenance]:
    """The network, and what has gone into it so far."""
    classes = len(manifest.labels)
    made_from = Provenance(
        data_fingerprint=manifest.fingerprint,
        checkpoint="",
        checkpoint_fingerprint="",
        seed=options.seed,
        settings={"preprocess": manifest.settings},
        source_ids=manifest.source_ids,
    )
    if not start.folder:
        untrained = recognition.untrained(start.architecture).at_size(options.image_size, options.preset)
        return Network(untrained, classes, precision), made_from
    if has_head(start):
        card = ModelCard.read(start.folder)
        network = export.read_network(start.folder, card, precision)
        _refuse_mismatch(card, network, manifest, options)
        source, fingerprint = card.made_from.checkpoint, card.made_from.checkpoint_fingerprint
        settings = card.made_from.settings | made_from.settings
    else:
        backbone = Backbone.read(start.folder)
        found = recognition.of_backbone(start.folder).at_size(options.image_size, options.preset)
        network = Network.pretrained(found, start.folder, classes, precision)
        source, fingerprint = backbone.source, backbone.fingerprint
        settings = made_from.settings | backbone.settings()
    inherited = {"checkpoint": source, "checkpoint_fingerprint": fingerprint, "settings": settings}
    return network, made_from.model_copy(update=inherited)


def _refuse_mismatch(card: ModelCard, network: Network, manifest: Manifest, options: TrainingOptions) -> None:
    if card.labels != manifest.labels:
        raise RegraftError(
            f"The starting model knows {some(card.labels)}, but the records hold {some(manifest.labels)}.\n"
            "Fit the classifier on these records, or start from the backbone."
        )
    size = network.architecture.preprocessing.size
    if options.image_size not in (None, size):
        raise RegraftError(
            f"The starting model takes {size} px, not {options.image_size}. Give every step one size."
        )
