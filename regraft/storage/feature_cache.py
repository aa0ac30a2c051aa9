"""Caches a frozen network's embedding of each example, in the work folder.

The cache changes results only in their last bits: whatever is missing or corrupt is computed again.
"""

import collections
import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from regraft import storage
from regraft.storage import feature_packs
from regraft.storage.feature_packs import PackReader, PackWriter

_LAST_USED = "last-used"
_MAX_PACK_BYTES = 32 << 20
# Eviction takes whole packs, so a small cache has smaller ones.
_LEAST_PACKS = 16
# Each retraining adds one. This is enough for those that a search tries, and the versions that a gate scores.
_MOST_NETWORKS = 16


@dataclass(frozen=True)
class EmbeddingCache:
    """One network's part of the cache. It is disabled without a folder."""

    folder: str
    width: int
    fraction: float  # of all examples, that are stored
    pack_bytes: float

    def reader(self) -> PackReader:
        return PackReader(self.folder, self.width)

    def writer(self) -> PackWriter:
        return PackWriter(self.folder, self.fraction if self.folder else 0, self.pack_bytes)

    def mark_used(self) -> None:
        """Saves it from eviction before other networks'. One worker of a step does this, not all."""
        if self.folder and self.fraction:
            storage.write_bytes(f"{self.folder}/{_LAST_USED}", str(time.time_ns()).encode())


@dataclass(frozen=True)
class FeatureCache:
    """The cache's location and size limit. It is disabled, and false, if either is unset."""

    work: str = ""
    gigabytes: float = 0
    read_only: bool = False

    def __bool__(self) -> bool:
        return bool(self.work and self.gigabytes)

    def _folder(self, version: int = 2) -> str:
        return f"{storage.resolve(self.work)}/features-{version}"

    def for_network(self, key: str, width: int, examples: int) -> EmbeddingCache:
        """Returns the cache of one network's embeddings.

        Args:
            key: A hash that differs for every network.
            width: The length of an embedding.
            examples: The size of the data set, which decides what fraction of it fits.
        """
        limit = self.gigabytes * 1e9
        fraction = 0 if self.read_only else limit / (feature_packs.bytes_per_entry(width) * max(examples, 1))
        folder = f"{self._folder()}/{key[:32]}" if self else ""
        return EmbeddingCache(folder, width, fraction, min(_MAX_PACK_BYTES, limit / _LEAST_PACKS))

    def trim(self, keep: Iterable[str]) -> None:
        """Evicts packs until the cache is within its size limit.

        Those with none of the hashes in `keep` go first, then those of the least recently used networks.
        """
        if not self:
            return
        storage.remove_folder(self._folder(1))  # no key of today's leads there
        if not storage.is_folder(folder := self._folder()):
            return
        packs = [entry for entry in storage.walk(folder) if not entry.name.endswith(_LAST_USED)]
        last_used: dict[str, bytes] = collections.defaultdict(bytes)
        for key in {entry.name[:32] for entry in packs}:
            with contextlib.suppress(FileNotFoundError):
                last_used[key] = storage.read_bytes(f"{folder}/{key}/{_LAST_USED}")
        for key in sorted(last_used, key=last_used.__getitem__)[:-_MOST_NETWORKS]:
            storage.remove_folder(f"{folder}/{key}")
            packs = [entry for entry in packs if not entry.name.startswith(key)]
        if (excess := sum(entry.size for entry in packs) - self.gigabytes * 1e9) <= 0:
            return
        wanted = np.sort(feature_packs.keys_of(keep))

        def worth(entry: storage.FileInfo) -> tuple[bool, bytes, float]:
            keys = feature_packs.read_keys(f"{folder}/{entry.name}")
            live = int(np.count_nonzero(feature_packs.last_positions(wanted, keys) >= 0))
            return bool(live), last_used[entry.name[:32]], live / max(len(keys), 1)

        worths = dict(zip(packs, storage.map_files(worth, packs, folder), strict=True))
        packs.sort(key=worths.__getitem__)
        count = int(np.searchsorted(np.cumsum([entry.size for entry in packs]), excess)) + 1
        storage.map_files(storage.remove, (f"{folder}/{entry.name}" for entry in packs[:count]), folder)
