"""The extract_features step: a frozen backbone over records, on Beam."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from regraft import progress, storage
from regraft.backbones.vision import identify
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.example_index import ExampleIndex
from regraft.parallel import batched, ordered_map
from regraft.records.count import verify_files
from regraft.records.manifest import Manifest
from regraft.records.streaming import ShardReader, Span
from regraft.records.tfrecord import read_records, write_records
from regraft.storage import outputs
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks.images.data import records
from regraft.tasks.images.features import dataset
from regraft.tasks.images.features.dataset import Features, provenance
from regraft.tasks.images.features.embedding import Batch, EmbedBatches, Embedded
from regraft.tasks.images.limits import MAX_JOINED_IMAGES
from regraft.tasks.images.model.embedder import log_cache_use

# A batch is the smallest job, and at the end of a run the other workers wait for the last one.
_BATCH_SIZE = 256
# On a cluster, the data is cut into about so many jobs of a few batches. Each job fetches its whole shard.
_JOBS, _BATCHES_PER_JOB, _MAX_JOBS_PER_SHARD = 64, 32, 16
# The most that one block's features take in a record, for a backbone of any usual width.
_BYTES_PER_VECTOR = 8 << 10

# Part of a shard, after the shard's number.
Work = tuple[int, Span]
# A shard's number; and a batch's first record, its file, and how many of its images were computed.
Part = tuple[int, tuple[int, str, int]]


def extract_features(
    records_folder: str,
    backbone: str,
    out: str,
    image_size: int | None = None,
    splits: Sequence[str] = (),
    batch_size: int = _BATCH_SIZE,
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
    shards = [span for split in selected.values() for span in split.spans()]
    # Activations are worth keeping only where fine-tuning will find them.
    keep_activations = for_fine_tuning and cache.work and not flags and not storage.is_remote(cache.work)
    activations = storage.resolve(cache.work) if keep_activations else ""
    joined = architecture.joinable_blocks if join_blocks else []
    if joined and total > MAX_JOINED_IMAGES:
        progress.note(f"Past {MAX_JOINED_IMAGES:,} images, only the last block's features are kept")
        joined = []
    network = architecture.model_copy(update={"joined_blocks": joined})
    result = Features(
        task=manifest.task,
        labels=manifest.labels,
        splits=selected,
        architecture=architecture,
        made_from=provenance(manifest, stripped, seed=0).with_versions(),
        joined_blocks=joined,
    )
    has_room = outputs.has_room_for(out, 2 * total * (1 + len(joined)) * _BYTES_PER_VECTOR)
    shared = is_shared(flags, out) or (storage.is_bucket(out) and not has_room)
    with outputs.staged(out, Features.FILE, shared=shared) as staging:
        check_workers(flags, scratch := f"{staging}/scratch", [f"{records_folder}/{Manifest.FILE}"])
        if is_shared(flags, out) and not storage.is_remote(backbone):
            storage.copy_folder(backbone, f"{scratch}/backbone")
            backbone = f"{scratch}/backbone"
        jobs = _jobs(shards, batch_size) if flags else [list(enumerate(shards))]
        with progress.meter("Extracting features", total), pipeline(flags) as running:
            _ = (
                running
                | beam.Create(jobs)
                | "ReadRecords" >> beam.FlatMap(_read, records_folder, len(manifest.labels), batch_size)
                | "EmbedImages" >> EmbedBatches(network, backbone, total, cache, activations)
                | "Encode" >> beam.Map(_write_part, scratch, len(joined))
                | beam.GroupByKey()
                | "WriteShards" >> beam.Map(_join_parts, [shard.file for shard in shards], staging, scratch)
            )
        for shard in shards:
            if not shard.records:
                write_records(f"{staging}/{shard.file}", [])
        verify_files(staging, result)
        tallies = (f"{scratch}/{shard.file}.computed" for shard in shards if shard.records)
        computed = sum(map(int, storage.map_files(storage.read_bytes, tallies, scratch)))
        storage.remove_folder(scratch)
        for name, path in (examples := ExampleIndex.read(records_folder)).files().items():
            storage.copy(path, f"{staging}/{name}")
        result.write(staging)
    log_cache_use(computed, total)
    cache.trim(examples.digests())
    return result


def _jobs(shards: list[Span], batch_size: int) -> list[list[Work]]:
    """Cuts shards between batches, and never by the runner: a vector's last bits depend on its batch."""
    batches = sum(shard.records for shard in shards) // (_JOBS * batch_size)
    jobs = []
    for number, shard in enumerate(shards):
        least = math.ceil(shard.records / (_MAX_JOBS_PER_SHARD * batch_size))
        size = batch_size * max(min(batches, _BATCHES_PER_JOB), least, 1)
        for start in range(0, shard.records, size):
            jobs.append([(number, shard._replace(start=start, stop=min(start + size, shard.records)))])
    return jobs


def _read(job: list[Work], folder: str, classes: int, batch_size: int) -> Iterator[Batch]:
    stream = ShardReader(folder).read([span for _, span in job])
    for number, span in job:
        images = (
            records.parse(record, classes) for record in itertools.islice(stream, span.stop - span.start)
        )
        for index, batch in enumerate(batched(images, batch_size)):
            yield (number, span.start + index * batch_size, [(row.name, row.label) for row in batch]), batch
    next(stream, None)  # so that the last shard's count is checked too


def _write_part(batch: Embedded, scratch: str, joined_blocks: int) -> Part:
    number, start, rows = batch.key
    if not number and not start:
        batch.cache.mark_used()
    pairs = zip(rows, batch.vectors, strict=True)
    encoded = (dataset.encode(name, label, vector, joined_blocks) for (name, label), vector in pairs)
    write_records(path := f"{scratch}/{number}-{start}", encoded)
    return number, (start, path, len(batch.computed))


def _join_parts(shard: tuple[int, Iterable[Any]], files: list[str], folder: str, scratch: str) -> None:
    file, parts = files[shard[0]], sorted(shard[1])
    contents = ordered_map(lambda part: list(read_records(part[1])), parts, 2)
    write_records(f"{folder}/{file}", itertools.chain.from_iterable(contents))
    storage.write_bytes(f"{scratch}/{file}.computed", json.dumps(sum(part[2] for part in parts)).encode())
