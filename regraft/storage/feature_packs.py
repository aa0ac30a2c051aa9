"""The feature cache's files, which are read and written on threads of their own.

A pack holds the first eight bytes of each example's hash, and then for each a float32 vector and a
checksum of that and of the whole hash. Its name has the time that it was written, and its count.
"""

import collections
import itertools
import re
import time
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import google_crc32c
import numpy as np

from regraft import storage

_NAME = re.compile(r"\d{20}-[0-9a-f]{8}-(\d{1,9})\.pack")
_KEY = np.dtype(">u8")
# Entries that are closer than this are fetched in one request.
_MAX_GAP_BYTES = 1 << 18
# A killed run loses what has not been written.
_WRITE_EVERY_SECONDS = 30
# With a store that cannot keep up, further packs are dropped.
_MAX_WAITING_BYTES = 256 << 20


def bytes_per_entry(width: int) -> int:
    return _KEY.itemsize + 4 * (width + 1)


def keys_of(digests: Iterable[str]) -> np.ndarray:
    return np.fromiter((int(digest[:16], 16) for digest in digests), np.uint64)


def read_keys(path: str) -> np.ndarray:
    """Returns a pack's keys, or none if it is no pack, or is gone or cut short."""
    size = _KEY.itemsize * int(named[1]) if (named := _NAME.fullmatch(storage.file_name(path))) else 0
    data = _read_part(path, 0, size)
    return np.frombuffer(data if len(data) == size else b"", _KEY).astype(np.uint64)


def last_positions(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns where each key last stands in a sorted array, or -1."""
    positions = np.searchsorted(ordered, keys, side="right") - 1
    return np.where(ordered[positions] == keys, positions, -1) if len(ordered) else positions


def _read_part(path: str, start: int, size: int) -> bytes:
    try:
        return storage.read_part(path, start, size) if size else b""
    except OSError:
        return b""


def _with_checksum(digest: str, data: bytes) -> bytes:
    return data + google_crc32c.value(digest.encode() + data).to_bytes(4, "little")


class PackReader:
    """Knows which examples the packs held when it was made, from 16 bytes of memory for each."""

    def __init__(self, folder: str, width: int) -> None:
        self._folder = folder
        self._entry_bytes = 4 * (width + 1)
        self._paths = [f"{folder}/{name}" for name in storage.names_in(folder)] if folder else []
        keys = storage.map_files(read_keys, self._paths, folder)
        self._starts = np.cumsum([0, *map(len, keys)])
        joined = np.concatenate([np.empty(0, np.uint64), *keys])
        # Stable, so that the newest entry wins: an older one may be damaged.
        self._entries = np.argsort(joined, kind="stable")
        self._keys = joined[self._entries]

    def __len__(self) -> int:
        return len(self._keys)

    def fetch(self, digests: Sequence[str]) -> tuple[list[int], Future[dict[int, np.ndarray]]]:
        """Returns at once the positions that it lacks, and a promise of the others that are undamaged."""
        places = last_positions(self._keys, keys_of(digests if len(self) else ["0"] * len(digests)))
        wanted = sorted((int(self._entries[at]), position) for position, at in enumerate(places) if at >= 0)
        pool = ThreadPoolExecutor(1)
        vectors = pool.submit(self._read, wanted, digests)
        pool.shutdown(wait=False)
        return np.flatnonzero(places < 0).tolist(), vectors

    def _read(self, wanted: list[tuple[int, int]], digests: Sequence[str]) -> dict[int, np.ndarray]:
        size = self._entry_bytes
        runs: list[tuple[int, list[tuple[int, int]]]] = []  # a pack, and offsets in it with their positions
        for entry, position in wanted:
            pack = int(np.searchsorted(self._starts, entry, side="right")) - 1
            first, end = self._starts[pack : pack + 2].tolist()
            offset = _KEY.itemsize * (end - first) + size * (entry - first)
            if not runs or runs[-1][0] != pack or offset - runs[-1][1][-1][0] > _MAX_GAP_BYTES:
                runs.append((pack, []))
            runs[-1][1].append((offset, position))

        def read(run: tuple[int, list[tuple[int, int]]]) -> list[tuple[int, np.ndarray]]:
            pack, members = run
            start = members[0][0]
            data = _read_part(self._paths[pack], start, members[-1][0] + size - start)
            entries = (
                (position, data[offset - start : offset - start + size]) for offset, position in members
            )
            return [
                (position, np.frombuffer(entry[:-4], "<f4"))
                for position, entry in entries
                if len(entry) == size and entry == _with_checksum(digests[position], entry[:-4])
            ]

        return dict(itertools.chain.from_iterable(storage.map_files(read, runs, self._folder)))


class PackWriter:
    """Collects vectors into packs. Only `close` waits for the store."""

    def __init__(self, folder: str, fraction: float, pack_bytes: float) -> None:
        self._folder = folder
        self._fraction = fraction
        self._pack_bytes = pack_bytes
        self._entries: dict[str, bytes] = {}
        self._pool = ThreadPoolExecutor(1)
        self._writes = collections.deque[Future[None]]()
        self._written_at = time.monotonic()

    def put(self, entries: Iterable[tuple[str, np.ndarray]]) -> None:
        """Takes pairs of an example's hash and its vector."""
        for digest, vector in entries if self._fraction else ():
            # If the data does not fit, always cache the same subset, so that every run hits it.
            if int(digest[:8], 16) < self._fraction * 16**8:
                self._entries[digest] = _with_checksum(digest, vector.astype("<f4").tobytes())
                if len(self._entries) * bytes_per_entry(len(vector)) >= self._pack_bytes:
                    self._write()
        if time.monotonic() - self._written_at > _WRITE_EVERY_SECONDS:
            self._write()

    def _write(self) -> None:
        entries = self._entries
        self._entries = {}
        self._written_at = time.monotonic()
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()
        if entries and len(self._writes) * self._pack_bytes < _MAX_WAITING_BYTES:
            name = f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}-{len(entries)}.pack"
            data = b"".join([keys_of(entries).astype(_KEY).tobytes(), *entries.values()])
            self._writes.append(self._pool.submit(storage.write_bytes, f"{self._folder}/{name}", data))

    def close(self) -> None:
        with self._pool:
            self._write()
        for write in self._writes:
            write.result()
