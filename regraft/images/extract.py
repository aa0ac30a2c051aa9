"""The extract_features step: a frozen backbone over records, with Beam's RunInference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, RunInference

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
from regraft.parallel import ordered_map
from regraft.records.counting import verify_files
from regraft.records.framing import read_records, write_records
from regraft.records.manifest import Manifest
from regraft.storage import cache
from regraft.training.devices import has_gpu

Extractor = Callable[[Sequence[bytes]], np.ndarray]
# The shard, the place in it, the id and the label: they travel with the image and then its vector.
Key = tuple[str, int, str, int]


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
    handler = _Handler(architecture, backbone, kept, total, batch_size)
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
                | "Read" >> beam.FlatMap(_read_shard, records_folder, len(manifest.labels))
                | RunInference(KeyedModelHandler(handler))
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


def _read_shard(file: str, folder: str, classes: int) -> Iterator[tuple[Key, bytes]]:
    for place, record in enumerate(read_records(f"{folder}/{file}")):
        image = records.parse(record, classes)
        yield (file, place, image.name, image.label), image.data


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
    def __init__(
        self, architecture: Architecture, backbone: str, work: str, images: int, batch_size: int | None
    ) -> None:
        super().__init__()
        self._architecture, self._backbone, self._work = architecture, backbone, work
        self._images, self._batch_size = images, batch_size or inference_batch_size()

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"min_batch_size": self._batch_size, "max_batch_size": self._batch_size}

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
        self, batch: Sequence[bytes], model: Extractor, inference_args: Any = None
    ) -> list[np.ndarray]:
        vectors = model(batch)
        progress.advance(len(batch))
        return list(vectors)

    def get_num_bytes(self, batch: Sequence[bytes]) -> int:
        return sum(map(len, batch))
