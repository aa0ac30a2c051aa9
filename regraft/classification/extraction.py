"""The extract_features step: a frozen backbone over records, on Beam."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regraft import progress, storage
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification import features
from regraft.classification.embedder import CachedEmbedder, log_cache_use
from regraft.classification.embedding import Batch, EmbedBatches, Embedded, EmbedderFactory
from regraft.classification.features import Features, provenance
from regraft.classification.records import RecordFormat
from regraft.clock import Clock
from regraft.data.beam import beam, check_workers, is_shared, pipeline
from regraft.data.example_index import ExampleIndex
from regraft.evaluation.footprint import Footprint
from regraft.model_card import ModelCard
from regraft.parallel import batched, ordered_map
from regraft.records.count import verify_files
from regraft.records.manifest import NONE_SPLITS, UNLABELLED_SPLIT, Manifest, ShardedDocument, Split
from regraft.records.streaming import ShardReader, Span
from regraft.records.tfrecord import read_records, write_records
from regraft.settings import ClassifierOptions
from regraft.storage import outputs
from regraft.storage.feature_cache import FeatureCache

# On a cluster, the data is cut into about so many jobs of a few batches. Each job fetches its whole shard.
_JOBS = 64
_BATCHES_PER_JOB = 32
_MAX_JOBS_PER_SHARD = 16
# The most that one block's features take in a record, for a backbone of any usual width.
_BYTES_PER_VECTOR = 8 << 10

# Part of a shard, after the shard's number.
Work = tuple[int, Span]
# A shard's number; and a batch's first record, its file, and how many of its vectors were computed.
Part = tuple[int, tuple[int, str, int]]


@dataclass(frozen=True)
class Extraction:
    """What is asked of the step.

    Attributes:
        records_folder: The output of preprocess.
        backbone: The output of strip_head.
        out: The folder to write.
        splits: The splits to extract. By default, all.
        cache: The cache of feature vectors.
        for_fine_tuning: Whether to keep what fine-tuning could reuse.
        flags: Beam's pipeline options.
        join_blocks: Whether a head may read lower blocks' features too.
        search: What may be chosen in place of the backbone as it is given.
        clock: The run's.
        last_winner: The card of a registry's current model.
        measure: Takes what an embedder gives `for_export`. It is needed if `search` has limits.
    """

    records_folder: str
    backbone: str
    out: str
    splits: Sequence[str] = ()
    cache: FeatureCache = FeatureCache()
    for_fine_tuning: bool = False
    flags: str | None = None
    join_blocks: bool = False
    search: ClassifierOptions | None = None
    clock: Clock = field(default_factory=Clock)
    last_winner: ModelCard | None = None
    measure: Callable[[Any, list[dict]], Footprint] | None = None

    def selected(self, manifest: Manifest) -> dict[str, Split]:
        return {name: manifest.split(name) for name in self.splits} or manifest.splits


@dataclass(frozen=True)
class View:
    """One way of turning examples into features.

    Attributes:
        name: What the leaderboard calls it.
        backbone: The output of strip_head.
        factory: Builds the task's embedder.
        architecture: The task's description of that network.
        batch_size: How many records are looked up in the cache at once. That is the smallest job.
        operations: About how many an example takes, in floating point.
        size_of: Takes an example's data. The time that it takes is in proportion to the result.
        joined: The lower blocks whose features begin each vector.
        ngrams: About how many an example has, if they are kept.
        ngrams_only: Whether it runs no network.
        read_names: Takes the embedder and the classes in words, and returns their features, if it can.
    """

    name: str
    backbone: str
    factory: EmbedderFactory
    architecture: dict[str, Any]
    batch_size: int
    operations: float
    size_of: Callable[[Any], float] = lambda data: 1
    joined: Sequence[int] = ()
    ngrams: int = 0
    ngrams_only: bool = False
    read_names: Callable[[CachedEmbedder, list[str]], np.ndarray] | None = None


def extract(
    asked: Extraction,
    record_format: RecordFormat,
    view: View,
    settings: dict[str, Any] | None = None,
    add_files: Callable[[str], None] = lambda folder: None,
) -> Features:
    """Writes the features of records, shard for shard.

    Args:
        asked: The step's inputs.
        record_format: That of the task's records.
        view: How features are made.
        settings: What a search chose, for the provenance.
        add_files: Takes the unfinished folder, once it has the features.

    Returns:
        The description of what was written.
    """
    joined = view.joined
    batch_size = view.batch_size
    records_folder = asked.records_folder
    backbone = view.backbone
    out = asked.out
    cache = asked.cache
    flags = asked.flags
    manifest = Manifest.read(records_folder)
    selected = asked.selected(manifest)
    total = sum(split.records for split in selected.values())
    shards = [span for split in selected.values() for span in split.spans()]
    made_from = provenance(manifest, StrippedCheckpoint.read(backbone), seed=0).with_versions()
    made_from.settings.update({"extract_features": settings} if settings else {})
    version = 4 if selected.keys() & NONE_SPLITS else 2 if manifest.multi_label else 1
    result = Features(
        **manifest.model_dump(include=ShardedDocument.model_fields.keys() - {"splits", "format_version"}),
        format_version=5 if manifest.format_version == 5 else version,
        splits=selected,
        architecture=view.architecture,
        made_from=made_from,
        joined_blocks=list(joined),
        noun=record_format.noun,
        ngrams=view.ngrams,
        ngrams_only=view.ngrams_only,
    )
    has_room = outputs.has_room_for(out, 2 * total * (1 + len(joined)) * _BYTES_PER_VECTOR)
    shared = is_shared(flags, out) or (storage.is_bucket(out) and not has_room)
    with outputs.staged(out, Features.FILE, shared=shared) as staging:
        check_workers(flags, scratch := f"{staging}/scratch", [f"{records_folder}/{Manifest.FILE}"])
        # One that a search chose lies in this machine's temporary folder.
        is_unseen = is_shared(flags, out) or (flags and backbone != asked.backbone)
        if is_unseen and not storage.is_remote(backbone):
            storage.copy_folder(backbone, f"{scratch}/backbone")
            backbone = f"{scratch}/backbone"
        jobs = _jobs(shards, batch_size) if flags else [list(enumerate(shards))]
        with progress.meter("Extracting features", total), pipeline(flags) as running:
            _ = (
                running
                | beam.Create(jobs)
                | "ReadRecords"
                >> beam.FlatMap(_read, record_format, records_folder, len(manifest.labels), batch_size)
                | "Embed" >> EmbedBatches(view.factory, backbone, total, cache)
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
        if view.backbone != asked.backbone:
            storage.copy_folder(view.backbone, f"{staging}/{features.BACKBONE}")
        add_files(staging)
        result.write(staging)
    if not view.ngrams_only:
        log_cache_use(computed, total, record_format.noun)
    cache.trim(itertools.chain(examples.digests(), examples.digests(UNLABELLED_SPLIT)))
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


def _read(job: list[Work], form: RecordFormat, folder: str, classes: int, batch_size: int) -> Iterator[Batch]:
    stream = ShardReader(folder).read([span for _, span in job])
    for number, span in job:
        records = (form.parse(record, classes) for record in itertools.islice(stream, span.stop - span.start))
        for index, batch in enumerate(batched(records, batch_size)):
            yield (number, span.start + index * batch_size, [(row.name, row.labels) for row in batch]), batch
    next(stream, None)  # so that the last shard's count is checked too


def _write_part(batch: Embedded, scratch: str, joined_blocks: int) -> Part:
    number, start, rows = batch.key
    if not number and not start:
        batch.cache.mark_used()
    parts = zip(rows, batch.vectors, batch.ngrams, strict=True)
    encoded = (
        features.encode(name, labels, vector, joined_blocks, ngrams)
        for (name, labels), vector, ngrams in parts
    )
    write_records(path := f"{scratch}/{number}-{start}", encoded)
    return number, (start, path, len(batch.computed))


def _join_parts(shard: tuple[int, Iterable[Any]], files: list[str], folder: str, scratch: str) -> None:
    file = files[shard[0]]
    parts = sorted(shard[1])
    contents = ordered_map(lambda part: list(read_records(part[1])), parts, 2)
    write_records(f"{folder}/{file}", itertools.chain.from_iterable(contents))
    storage.write_bytes(f"{scratch}/{file}.computed", json.dumps(sum(part[2] for part in parts)).encode())
