"""The extract_features step, for images."""

import functools

from regraft import progress, storage
from regraft.backbones.vision import identify
from regraft.classification.extraction import Extraction, extract
from regraft.classification.features import Features
from regraft.classification.limits import MAX_JOINED_EXAMPLES
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.storage.cache import local_folder
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.network.embedder import frozen_embedder

# At the end of a run, the other workers wait for the last batch.
_BATCH_SIZE = 256


def extract_features(
    asked: Extraction, image_size: int | None = None, batch_size: int = _BATCH_SIZE
) -> Features:
    """Writes the features of image records, at `image_size`."""
    manifest = Manifest.read(asked.records_folder)
    architecture = identify.of_backbone(local_folder(asked.backbone)).at_size(image_size)
    architecture = architecture.uncropped() if objective_for(manifest).needs_whole_input else architecture
    # Activations are worth keeping only where fine-tuning will find them.
    work = asked.cache.work if asked.for_fine_tuning and not asked.flags else ""
    activations = storage.resolve(work) if work and not storage.is_remote(work) else ""
    joined = architecture.joinable_blocks if asked.join_blocks else []
    if joined and sum(split.records for split in asked.selected(manifest).values()) > MAX_JOINED_EXAMPLES:
        progress.note(f"Past {MAX_JOINED_EXAMPLES:,} images, only the last block's features are kept")
        joined = []
    network = architecture.model_copy(update={"joined_blocks": joined})
    factory = functools.partial(frozen_embedder, network, activations=activations)
    return extract(asked, FORMAT, factory, architecture.model_dump(), batch_size, joined)
