"""Remembers what a frozen network made of each example, in the work folder.

Results never depend on it beyond their last bits: whatever is missing or damaged is computed again.
"""

import collections
import contextlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import google_crc32c
import numpy as np

from regraft import storage

_USED = "last-used"


@dataclass(frozen=True)
class FeatureCache:
    """Without a work folder or room, it remembers nothing."""

    work: str = ""
    gigabytes: float = 0

    def __bool__(self) -> bool:
        return bool(self.work and self.gigabytes)

    @property
    def _folder(self) -> str:
        return f"{storage.resolve(self.work)}/features-1"

    def for_network(self, key: str, width: int, examples: int) -> "EmbeddingCache":
        """For the vectors of one network, which `key` must tell from any other's."""
        share = self.gigabytes * 1e9 / (4 * (width + 1) * max(examples, 1))
        return EmbeddingCache(f"{self._folder}/{key[:32]}" if self else "", width, share)

    def trim(self, wanted: Collection[str]) -> None:
        """Down to its size. Examples that left the data go first, then the networks longest unused."""
        if not self or not storage.is_folder(self._folder):
            return
        entries = [entry for entry in storage.walk(self._folder) if not entry.name.endswith(_USED)]
        excess = sum(entry.size for entry in entries) - self.gigabytes * 1e9
        if excess <= 0:
            return
        used: dict[str, bytes] = collections.defaultdict(bytes)
        for key in {entry.name[:32] for entry in entries}:
            with contextlib.suppress(FileNotFoundError):
                used[key] = storage.read_bytes(f"{self._folder}/{key}/{_USED}")
        entries.sort(key=lambda entry: (entry.name[33:] in wanted, used[entry.name[:32]]))
        count = int(np.searchsorted(np.cumsum([entry.size for entry in entries]), excess)) + 1
        paths = (f"{self._folder}/{entry.name}" for entry in entries[:count])
        storage.each(storage.remove, paths, self._folder)


class EmbeddingCache:
    """A file for each example: its float32 vector, then a checksum of that and of its name."""

    def __init__(self, folder: str, width: int, share: float) -> None:
        self._folder, self._width, self._share = folder, width, share
        self.held = 0
        if folder:
            storage.write_bytes(f"{folder}/{_USED}", str(time.time_ns()).encode())
            self.held = len(storage.names_in(folder)) - 1

    def get_many(self, digests: Sequence[str]) -> list[np.ndarray | None]:
        def read(digest: str) -> np.ndarray | None:
            try:
                data = storage.read_bytes(f"{self._folder}/{digest}")
            except OSError:
                return None
            whole = len(data) == 4 * (self._width + 1) and data == _sealed(digest, data[:-4])
            return np.frombuffer(data[:-4], "<f4") if whole else None

        return storage.each(read, digests, self._folder) if self._folder else [None] * len(digests)

    def put_many(self, entries: Sequence[tuple[str, np.ndarray]]) -> None:
        def write(entry: tuple[str, np.ndarray]) -> None:
            digest, vector = entry
            # Data too large for the cache keeps one fixed part in it, so that every run finds that part.
            if int(digest[:8], 16) < self._share * 16**8:
                storage.write_bytes(
                    f"{self._folder}/{digest}", _sealed(digest, vector.astype("<f4").tobytes())
                )

        if self._folder:
            storage.each(write, entries, self._folder)


def _sealed(digest: str, data: bytes) -> bytes:
    return data + google_crc32c.value(digest.encode() + data).to_bytes(4, "little")
