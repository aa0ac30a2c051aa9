"""Finds the twins among images: class by class, since twins share a label."""

import array
import collections
import itertools
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from regraft import progress, storage
from regraft.data.rows import Row
from regraft.data.twins import DisjointSets, Pair, Sketched, classes_of
from regraft.parallel import batched, ordered_map, ordered_map_by_size
from regraft.records.manifest import Manifest
from regraft.spool import sorted_on_disk
from regraft.tasks.images import decoding
from regraft.tasks.images.data.records import FORMAT
from regraft.tasks.images.data.sketch_index import SketchIndex
from regraft.tasks.images.data.sketches import Sketches, SketchList, miniatures_of

MINIATURE_BYTES = decoding.MINIATURE_SIDE**2
_SEARCHED_AT_ONCE = 2048
_ASKING_AGAIN = 3


def among_rows(rows: Iterable[Row], files: Sequence[str]) -> Iterator[Pair]:
    """Yields enough pairs to join every set of twins. `files` has the miniatures of each chunk of rows."""
    with tempfile.TemporaryFile() as store:
        starts = []
        for data in ordered_map(storage.read_bytes, files, 2):
            starts.append(store.tell())
            store.write(data)
        store.flush()

        def offset_of(row: Row) -> int:
            chunk, position = divmod(row.number, 1 << 32)
            return starts[chunk] + position * MINIATURE_BYTES

        def read(offsets: np.ndarray) -> np.ndarray:
            data = b"".join(os.pread(store.fileno(), MINIATURE_BYTES, offset) for offset in offsets.tolist())
            return np.frombuffer(data, np.uint8).reshape(-1, MINIATURE_BYTES)

        # By hash, so that neither the files' names nor their order changes what is found.
        sketched = (row for row in rows if row.sketch)
        keyed = sorted_on_disk(
            (name, row.digest, row.sketch, offset_of(row))
            for row in sketched
            for name in classes_of(row.label)
        )
        for _, members in itertools.groupby(keyed, operator.itemgetter(0)):
            digests = bytearray()
            offsets = array.array("q")
            known = SketchList()
            for _, digest, sketch, offset in members:
                digests += bytes.fromhex(digest)
                offsets.append(offset)
                known.append(sketch)
            hashes = np.frombuffer(digests, np.uint8).reshape(len(offsets), -1)
            for one, other, agreement in _within(known.arrays(), np.array(offsets), read):
                yield Pair(hashes[one].tobytes().hex(), hashes[other].tobytes().hex(), agreement)


def _within(
    known: Sketches, offsets: np.ndarray, read: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[int, int, float]]:
    """Joins twins in rounds. After the first, a few of each set that has grown look for more outside it."""
    index = SketchIndex(known)
    sets = DisjointSets[int]()
    leaders = np.arange(len(offsets))
    asking = leaders.tolist()
    while asking:
        found = set[int]()
        for batch in map(np.array, batched(asking, _SEARCHED_AT_ONCE)):
            matches = index.search(read(offsets[batch]), leaders[batch], leaders)
            for one, other, agreement in zip(
                batch[matches.images].tolist(), *(x.tolist() for x in matches[1:]), strict=True
            ):
                found |= {one, other}
                if sets.join(one, other):
                    yield one, other, agreement
        leaders = np.array(list(map(sets.leader, range(len(offsets))))) if found else leaders
        by_set = itertools.groupby(sorted(sorted(found), key=sets.leader), sets.leader)
        asking = [image for _, members in by_set for image in itertools.islice(members, _ASKING_AGAIN)]


def in_records(records: str, split: str, examples: Sequence[Sketched], known: Iterable[Sketched]) -> set[int]:
    """Returns the positions of the images in a split that are twins of known ones."""
    positions = collections.defaultdict(list)
    for position, example in enumerate(examples):
        for name in classes_of(example.label):
            positions[name].append(position)
    sketches = collections.defaultdict[str, SketchList](SketchList)
    for label, sketch in known:
        for name in positions.keys() & classes_of(label):
            sketches[name].append(sketch)
    if not sketches:
        return set()
    images = (record.data for record in FORMAT.read_split(records, Manifest.read(records), split))
    miniatures = np.empty((len(examples), MINIATURE_BYTES), np.uint8)
    with progress.meter("Looking for twins", len(examples)):
        for position, miniature in enumerate(ordered_map_by_size(_miniature, images, len)):
            miniatures[position] = miniature
            progress.advance()
    found = set[int]()
    for name, listed in sketches.items():
        index = SketchIndex(stored := listed.arrays())
        for batch in map(np.array, batched(positions[name], _SEARCHED_AT_ONCE)):
            matches = index.search(miniatures[batch], np.ones(len(batch)), np.zeros(len(stored.bits)))
            found.update(batch[matches.images].tolist())
    return found


def _miniature(data: bytes) -> np.ndarray:
    return miniatures_of([decoding.tiny_square(decoding.decode(data, draft=True))])[0]
