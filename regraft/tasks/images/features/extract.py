"""The extract_features step: a frozen backbone over records, with Beam's RunInference."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from regraft import progress, storage
from regraft.backbones.vision import identify
from regraft.backbones.vision.base import Architecture
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.data.beam import beam, count, counters, is_shared, pipeline
from regraft.data.example_index import ExampleIndex
from regraft.errors import RegraftError
from regraft.parallel import batched
from regraft.records.count import verify_files
from regraft.records.manifest import Manifest
from regraft.records.tfrecord import read_records, write_records
from regraft.storage import outputs
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data import records
from regraft.tasks.images.data.records import ImageRecord
from regraft.tasks.images.features import dataset
from regraft.tasks.images.features.dataset import Features, provenance
from regraft.tasks.images.model.embedder import CACHE_LOOKUP_SIZE, Embedder, log_cache_use
from regraft.tasks.images.model.network import Network
from regraft.training.precision import inference_precision

# Joined vectors are five times as long, and fitting a head holds them all in memory.
MAX_JOINED_IMAGES = 100_000

# A shard's name, the batch's index in it, and its images.
Batch = tuple[str, int, list[ImageRecord]]
# The same, as records of features.
Encoded = tuple[str, tuple[int, list[bytes]]]


def extract_features(
    records_folder: str,
    backbone: str,
    out: str,
    image_size: int | None = None,
    splits: Sequence[str] = (),
    batch_size: int = CACHE_LOOKUP_SIZE,
    cache: FeatureCache = FeatureCache(),
    for_fine_tuning: bool = False,
    flags: str | None = None,
    join_blocks: bool = False,
) -> Features:
    """Writes the features of records, shard for shard.

    Args:
        records_folder: The output of preprocess.
        backbone: The output of strip_head.
        out: The folder to write.
        image_size: The side of the network's input. By default, the checkpoint's own.
        splits: The splits to extract. By default, all.
        batch_size: How many images are looked up in the cache at once.
        cache: The cache of feature vectors.
        for_fine_tuning: Whether to cache the lower blocks' activations too.
        flags: Beam's pipeline options.
        join_blocks: Whether to store some lower blocks' features too, for a head that may read them.

    Returns:
        The description of what was written.
    """
    manifest, stripped = Manifest.read(records_folder), StrippedCheckpoint.read(backbone)
    architecture = identify.of_backbone(local_folder(backbone)).at_size(image_size)
    selected = {name: manifest.split(name) for name in splits} or manifest.splits
    total = sum(split.records for split in selected.values())
    shards = [shard for split in selected.values() for shard in split.shards]
    # Activations are worth keeping only where fine-tuning will find them.
    keep_activations = for_fine_tuning and cache.work and not flags and not storage.is_remote(cache.work)
    activations = storage.resolve(cache.work) if keep_activations else ""
    joined = architecture.joinable_blocks if join_blocks else []
    if joined and total > MAX_JOINED_IMAGES:
        progress.note(f"Past {MAX_JOINED_IMAGES:,} images, only the last block's features are kept")
        joined = []
    network = architecture.model_copy(update={"joined_blocks": joined})
    handler = _Handler(network, backbone, images=total, cache=cache, activations=activations)
    result = Features(
        task=manifest.task,
        labels=manifest.labels,
        splits=selected,
        architecture=architecture,
        made_from=provenance(manifest, stripped, seed=0).with_versions(),
        joined_blocks=joined,
    )
    with outputs.staged(out, Features.FILE, shared=is_shared(flags, out)) as staging:
        with progress.meter("Extracting features", total), pipeline(flags) as running:
            _ = (
                running
                | beam.Create([shard.file for shard in shards])
                | "Read" >> beam.FlatMap(_read_shard, records_folder, len(manifest.labels), batch_size)
                | RunInference(handler)
                | beam.GroupByKey()
                | "Write" >> beam.Map(_write_shard, staging)
            )
        for shard in shards:
            if not shard.records:
                write_records(f"{staging}/{shard.file}", [])
        verify_files(staging, result)
        (examples := ExampleIndex.read(records_folder)).write(staging)
        result.write(staging)
    log_cache_use(counters(running).get("images_computed", 0), total)
    cache.trim(set(examples.digests()))
    return result


def _read_shard(file: str, folder: str, classes: int, batch_size: int) -> Iterator[Batch]:
    """Batches are cut here, not by the runner: a vector's last bits depend on the batch that it was in."""
    images = (records.parse(record, classes) for record in read_records(f"{folder}/{file}"))
    return ((file, index, batch) for index, batch in enumerate(batched(images, batch_size)))


def _encode(image: ImageRecord, vector: np.ndarray, joined_blocks: int) -> bytes:
    if not np.isfinite(vector).all():
        raise RegraftError(
            f"The backbone's features for {image.name} are not finite. Check the checkpoint's weights."
        )
    return dataset.encode(image.name, image.label, vector, joined_blocks)


def _write_shard(shard: tuple[str, Iterable[tuple[int, list[bytes]]]], folder: str) -> None:
    file, batches = shard
    write_records(f"{folder}/{file}", (record for _, batch in sorted(batches) for record in batch))


class _Handler(ModelHandler):
    def __init__(self, architecture: Architecture, backbone: str, **embedder_options: Any) -> None:
        super().__init__()
        self._architecture, self._backbone, self._options = architecture, backbone, embedder_options

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}

    def load_model(self) -> Embedder:
        # The precision is chosen here, by the worker, whose devices may not be the launcher's.
        backbone, precision = local_folder(self._backbone), inference_precision()
        network = Network.pretrained(self._architecture, backbone, classes=1, precision=precision)
        return Embedder(network, **self._options)

    def run_inference(
        self, batches: Sequence[Batch], model: Embedder, inference_args: Any = None
    ) -> list[Encoded]:
        ((file, index, images),) = batches
        vectors, computed = model(images)
        count("images_computed", computed)
        joined = len(self._architecture.joined_blocks)
        return [(file, (index, [_encode(*pair, joined) for pair in zip(images, vectors, strict=True)]))]

    def get_num_bytes(self, batches: Sequence[Batch]) -> int:
        return sum(len(image.data) for _, _, images in batches for image in images)
