"""The extract_features step: a frozen backbone over records, with Beam's RunInference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from regraft import outputs, progress, storage
from regraft.beam import beam, is_shared, pipeline
from regraft.checkpoints.strip import Backbone
from regraft.errors import RegraftError
from regraft.images import features, recognition, records
from regraft.images.architecture import Architecture
from regraft.images.features import Features
from regraft.images.network import Forward, Network, inference_batch_size, uses_xla
from regraft.images.pixels import centre_view
from regraft.images.recipe import default_top_blocks
from regraft.images.trunk import Trunk
from regraft.model_card import Provenance
from regraft.parallel import batched, ordered_map
from regraft.records.counting import verify_files
from regraft.records.framing import read_records, write_records
from regraft.records.manifest import Manifest
from regraft.storage import cache
from regraft.training.devices import has_gpu

Extractor = Callable[[Sequence[bytes]], np.ndarray]
# The shard, the place in it, the id and the label: they travel with the image and then its vector.
Key = tuple[str, int, str, int]
Batch = list[tuple[Key, bytes]]


def extract_features(
    records_folder: str,
    backbone: str,
    out: str,
    image_size: int | None = None,
    splits: Sequence[str] = (),
    batch_size: int | None = None,
    work: str = "",
    flags: str | None = None,
) -> Features:
    """Writes the features of the named splits, or of all. `work` keeps activations for fine-tuning.

    `flags` are Beam's options.
    """
    manifest, stripped = Manifest.read(records_folder), Backbone.read(backbone)
    architecture = recognition.of_backbone(cache.local_folder(backbone)).at_size(image_size)
    chosen = {name: manifest.split(name) for name in splits} or manifest.splits
    total = sum(split.records for split in chosen.values())
    shards = [shard for split in chosen.values() for shard in split.shards]
    # Activations are worth keeping only where fine-tuning will find them.
    kept = "" if flags or not work or storage.is_remote(work) else storage.resolve(work)
    handler = _Handler(architecture, backbone, kept, total)
    result = Features(
        task=manifest.task,
        labels=manifest.labels,
        splits=chosen,
        architecture=architecture,
        made_from=Provenance(
            data_fingerprint=manifest.fingerprint,
            checkpoint=stripped.source,
            checkpoint_fingerprint=stripped.fingerprint,
            seed=0,
            settings={"preprocess": manifest.settings} | stripped.settings(),
            source_ids=manifest.source_ids,
        ).stamped(),
    )
    with outputs.staged(out, Features.FILE, shared=is_shared(flags, out)) as staging:
        with progress.meter("Extracting features", total), pipeline(flags) as running:
            _ = (
                running
                | beam.Create([shard.file for shard in shards])
                | "Read" >> beam.FlatMap(_read_shard, records_folder, len(manifest.labels), batch_size)
                | RunInference(handler)
                | "Encode" >> beam.MapTuple(_encode)
                | beam.GroupByKey()
                | "Write" >> beam.Map(_write_shard, staging)
            )
        for shard in shards:
            if not shard.records:
                write_records(f"{staging}/{shard.file}", [])
        verify_files(staging, result)
        result.write(staging)
    return result


def _read_shard(file: str, folder: str, classes: int, batch_size: int | None) -> Iterator[Batch]:
    """Batches are cut here, not by the runner: a vector's last bits depend on the batch that it was in."""
    images = (records.parse(record, classes) for record in read_records(f"{folder}/{file}"))
    keyed = (((file, place, image.name, image.label), image.data) for place, image in enumerate(images))
    yield from batched(keyed, batch_size or inference_batch_size())


def _encode(key: Key, vector: np.ndarray) -> tuple[str, tuple[int, bytes]]:
    file, place, name, label = key
    if not np.isfinite(vector).all():
        raise RegraftError(
            f"The backbone's features for {name} are not finite. Check the checkpoint's weights."
        )
    return file, (place, features.encode(name, label, vector))


def _write_shard(shard: tuple[str, Iterable[tuple[int, bytes]]], folder: str) -> None:
    file, rows = shard
    write_records(f"{folder}/{file}", (record for _, record in sorted(rows)))


class _Handler(ModelHandler):
    def __init__(self, architecture: Architecture, backbone: str, work: str, images: int) -> None:
        super().__init__()
        self._architecture, self._backbone, self._work, self._images = architecture, backbone, work, images

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}

    def load_model(self) -> Extractor:
        architecture = self._architecture
        network = Network.pretrained(architecture, cache.local_folder(self._backbone), classes=1)
        xla = uses_xla(architecture, self._images)
        if architecture.is_transformer and not has_gpu():
            blocks = default_top_blocks(architecture)
            trunk = Trunk(network, blocks, self._work, self._images)
            top = Forward(lambda tokens: network.top(tokens, blocks), xla)
            return lambda images: top(trunk(images))
        whole = Forward(network.features, xla)
        spec = architecture.preprocessing
        return lambda images: whole(np.stack(list(ordered_map(lambda data: centre_view(data, spec), images))))

    def run_inference(
        self, batches: Sequence[Batch], model: Extractor, inference_args: Any = None
    ) -> list[tuple[Key, np.ndarray]]:
        ((keys, images),) = (zip(*batch, strict=True) for batch in batches)
        vectors = model(images)
        progress.advance(len(keys))
        return list(zip(keys, vectors, strict=True))

    def get_num_bytes(self, batches: Sequence[Batch]) -> int:
        return sum(len(data) for batch in batches for _, data in batch)
