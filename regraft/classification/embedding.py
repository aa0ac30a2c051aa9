"""The Beam transform that passes batches of records through a frozen backbone, with RunInference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from regraft.classification.embedder import CachedEmbedder
from regraft.classification.records import Record
from regraft.data.beam import beam, count
from regraft.errors import RegraftError
from regraft.storage.cache import local_folder
from regraft.storage.feature_cache import EmbeddingCache, FeatureCache
from regraft.storage.feature_packs import PackWriter

# Whatever the caller wants back with the vectors, and the records.
Batch = tuple[Any, list[Record]]
# Takes a local backbone, the number of records, and the cache. Workers call it, so it must pickle.
EmbedderFactory = Callable[[str, int, FeatureCache], CachedEmbedder]


@dataclass(frozen=True)
class Embedded:
    key: Any
    vectors: np.ndarray
    computed: dict[int, str]  # the hash of each record that was not in the cache, by its position
    cache: EmbeddingCache
    ngrams: Sequence[np.ndarray | None]


class EmbedBatches(beam.PTransform):
    """Turns each `Batch` into an `Embedded`."""

    def __init__(
        self, factory: EmbedderFactory, backbone: str, examples: int, cache: FeatureCache = FeatureCache()
    ) -> None:
        super().__init__()
        self._handler = _Handler(factory, backbone, examples, cache)

    def expand(self, batches: Any) -> Any:
        return batches | RunInference(self._handler) | "Cache" >> beam.ParDo(_Store())


class _Handler(ModelHandler):
    def __init__(self, factory: EmbedderFactory, backbone: str, examples: int, cache: FeatureCache) -> None:
        super().__init__()
        self._factory = factory
        self._backbone = backbone
        self._examples = examples
        self._cache = cache

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}

    def load_model(self) -> CachedEmbedder:
        # Built here, by the worker, whose devices may not be the launcher's.
        return self._factory(local_folder(self._backbone), self._examples, self._cache)

    def run_inference(
        self, batches: Sequence[Batch], model: CachedEmbedder, inference_args: Any = None
    ) -> list[Embedded]:
        ((key, records),) = batches
        vectors, computed = model(records)
        if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            raise RegraftError(
                f"The backbone's features for {records[bad[0]].name} are not finite. "
                "Check the checkpoint's weights."
            )
        count(f"{model.noun}s_computed", len(computed))
        hashes = {index: model.key_of(records[index]) for index in computed}
        return [
            Embedded(key, vectors, hashes, model.cache, model.ngrams_of([record.data for record in records]))
        ]

    def get_num_bytes(self, batches: Sequence[Batch]) -> int:
        return sum(len(record.data) for _, records in batches for record in records)


class _Store(beam.DoFn):
    def start_bundle(self) -> None:
        self._writer: PackWriter | None = None

    def process(self, batch: Embedded) -> Iterator[Any]:
        self._writer = self._writer or batch.cache.writer()
        self._writer.put((digest, batch.vectors[index]) for index, digest in batch.computed.items())
        yield batch

    def finish_bundle(self) -> None:
        if self._writer:
            self._writer.close()
