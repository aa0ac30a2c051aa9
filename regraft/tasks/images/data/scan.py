"""The Beam transforms that read, decode and hash images.

Only rows leave them, never pixels. What cannot cheaply be read twice (a record in a shard, a file on the
web, a large photo once it is reduced) is copied to a pack in the scratch folder, and later taken by offset.
"""

import collections
import contextlib
import functools
import itertools
import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple

from regraft import progress, storage
from regraft.data import unlabelled
from regraft.data.beam import beam, count, pipeline
from regraft.data.listing import Listing, Source
from regraft.data.row_counts import Tally
from regraft.data.rows import Row, load_rows, save_pieces, save_rows
from regraft.data.shuffle import Gather, Spread, buckets_for
from regraft.data.transforms import is_rejected
from regraft.errors import RegraftError
from regraft.parallel import batched, ordered_map, ordered_map_by_size
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import fingerprints
from regraft.tasks.images import decoding
from regraft.tasks.images.data import sketches
from regraft.tasks.images.data.naming import Naming, ScannedChunk, settle
from regraft.tasks.images.data.readers import file_rows, reader_of
from regraft.tasks.images.data.readers.image_files import Example, read_images
from regraft.tasks.images.data.uploads import uploaded

_ROWS_PER_CHUNK = 256
# Past this, chunks grow: each is a task for the runner, and an element in its graph.
_MAX_CHUNKS = 1000
_ROWS_PER_PIECE = 10_000
# No image in a shard takes fewer bytes, which bounds its rows before it is read.
_SMALLEST_IMAGE = 100

# Which images go into packs: none, those that are dear to read again, or a bucket's files too.
Packing = Literal["none", "needed", "remote"]
# A row, its encoded image and its `tiny_square`.
_Decoded = tuple[Row, bytes, bytes]
_NO_SQUARE = bytes(4 * decoding.MINIATURE_SIDE**2)


class Images(NamedTuple):
    """Two collections of rows, which together hold every row that was read."""

    images: Any  # each has its size and hash
    rejected: Any  # each has a `problem`


class ReadListedImages(beam.PTransform):
    """Reads and decodes every example of a listing, and fails if one is lost or doubled on the way.

    Gives `Images`.

    Args:
        listing: The files to read.
        scratch: A folder of its own that the workers share.
        packing: Which images are copied there.
        upload: Whether the workers lack this machine's files, so that those are copied there too.
    """

    def __init__(
        self, listing: Listing, scratch: str, packing: Packing = "needed", upload: bool = False
    ) -> None:
        super().__init__()
        self._scratch = scratch
        self._packing = packing
        self._sources = listing.sources
        self.buckets = buckets_for(_most_rows(listing))
        self._listed = [0] * len(listing.sources)
        self._chunks = list(self._save_chunks(listing, upload))

    def _save_chunks(self, listing: Listing, upload: bool) -> Iterator[tuple[int, tuple[int, str]]]:
        def chunks() -> Iterator[tuple[int, list[Row]]]:
            loose = max(_ROWS_PER_CHUNK, math.ceil(len(listing.files) / _MAX_CHUNKS))
            for index, source in enumerate(listing.sources):
                rows: Iterable[Row] = file_rows(listing, index)
                rows = uploaded(rows, f"{self._scratch}/files-{index}") if upload else rows
                for batch in batched(rows, 1 if reader_of(source).SHARDED else loose):
                    self._listed[index] += len(batch)
                    yield index, batch

        def save(numbered: tuple[int, tuple[int, list[Row]]]) -> tuple[int, tuple[int, str]]:
            number, (index, rows) = numbered
            return number, (index, save_rows(f"{self._scratch}/chunk-{number}", rows))

        return ordered_map(save, enumerate(chunks()), 2)

    def scan(self, begin: Any) -> Any:
        """Returns the numbered pieces that hold the rows, as they stand in the data."""
        chunks = begin | beam.Create(self._chunks) | "Decode" >> beam.Map(_scan, self._sources, self._packing)
        return chunks | Gather() | "Name" >> beam.FlatMap(settle, self._sources, self._listed, self._scratch)

    def expand(self, begin: Any) -> Any:
        spread = Spread(self.buckets if self.buckets > len(self._chunks) else 0)
        return _divided(self.scan(begin) | spread | "Load" >> beam.FlatMap(_named_rows, self._scratch))

    def miniature_files(self) -> list[str]:
        """Returns each chunk's file with the miniatures of its rows, once the pipeline has run."""
        return [f"{path}.miniatures" for _, (_, path) in self._chunks]

    def naming(self) -> Naming:
        """Returns what was learnt of the data as a whole, once the pipeline has run."""
        return Naming.read(self._scratch)


class DecodeImages(beam.PTransform):
    """Decodes and hashes the file at each row's `path`. Gives `Images`."""

    def expand(self, rows: Any) -> Any:
        batches = rows | beam.BatchElements(_ROWS_PER_CHUNK, _ROWS_PER_CHUNK)
        return _divided(batches | "Decode" >> beam.FlatMap(_decode_files))


def _most_rows(listing: Listing) -> int:
    sharded = [reader_of(source).SHARDED for source in listing.sources]
    return sum(file.size // _SMALLEST_IMAGE if sharded[file.source] else 1 for file in listing.files)


def _divided(rows: Any) -> Images:
    return Images(rows | "Images" >> beam.Filter(_is_usable), rows | "Rejected" >> beam.Filter(is_rejected))


def _is_usable(row: Row) -> bool:
    return not row.problem


def _named_rows(piece: Any, scratch: str) -> Iterator[Row]:
    return Naming.read(scratch).rows(piece)


def metering(listing: Listing) -> contextlib.AbstractContextManager[None]:
    is_counted = not any(reader_of(source).SHARDED for source in listing.sources)
    return progress.meter("Reading images", len(listing.files) if is_counted else 0)


def scan_listing(listing: Listing, scratch: str) -> Sequence[Row]:
    """Returns a row for each example, with a hash or a problem, in the order of the data."""
    folder = f"{scratch}/{uuid.uuid4().hex}"
    with metering(listing), pipeline() as running:
        pieces = ReadListedImages(listing, folder, "none").scan(running)
        _ = pieces | "Gather pieces" >> Gather() | beam.Map(_save_pieces, path := f"{folder}/pieces.json")
    naming = Naming.read(folder)
    return Spool(row for _, piece in json.loads(storage.read_bytes(path)) for row in naming.rows(piece))


def _save_pieces(pieces: Any, path: str) -> None:
    storage.write_bytes(path, json.dumps(sorted(pieces)).encode())


def image_of(row: Row) -> decoding.StoredImage:
    """Reads a decoded row's image again, as a record stores it."""
    size, digest = row.reduced or (row.size, row.digest)
    try:
        data = (
            storage.read_part(row.path, row.offset, size) if row.offset >= 0 else decoding.read_file(row.path)
        )
    except decoding.UnreadableImageError:
        data = b""
    if fingerprints.of_bytes(data) != digest:
        raise RegraftError(f"{row.name} changed while it was being read. Run again once it is stable.")
    return decoding.normalise(data, validated=True)


def _scan(chunk: tuple[int, tuple[int, str]], sources: list[Source], packing: Packing) -> Any:
    number, (index, path) = chunk
    reader = reader_of(sources[index])
    tally = Tally()
    files = load_rows(path)
    identities = Spool[str]()
    is_far = storage.is_remote if packing == "remote" else storage.is_web

    def rows(pack: Callable[[Row, bytes], Row]) -> Iterator[tuple[Row, bytes]]:
        read = reader.read(files, sources[index].layout, tally=tally)
        if sources[0].reading.classes and not index:
            read = ((unlabelled.accepted(row) if data else row, data) for row, data in read)
        examples = _decoded(read, reduce=packing != "none")
        for position, (row, data, square) in enumerate(examples):
            if packing != "none" and row.digest and (reader.SHARDED or row.reduced or is_far(row.path)):
                row = pack(row, data)
            identities.append(row.where if reader.SHARDED else row.name)
            yield row.but(number=(number << 32) + position), square

    with _packing(f"{path}.pack") as pack, storage.open_write(f"{path}.miniatures") as file:
        pieces = save_pieces(f"{path}.rows", batched(_sketched(rows(pack), file), _ROWS_PER_PIECE))
    if reader.SHARDED:
        places = itertools.pairwise(sorted_on_disk(filter(None, identities)))
        doubled: Iterable[str] = (place for place, following in places if place == following)
    else:
        doubled = collections.Counter(identities) - collections.Counter(file.name for file in files)
    return ScannedChunk(number, index, pieces, tally.by_file, list(itertools.islice(doubled, 5)))


def _sketched(rows: Iterable[tuple[Row, bytes]], file: BinaryIO) -> Iterator[Row]:
    """Takes each row with its `tiny_square`. Gives it a sketch, and writes its miniature to a file."""
    for batch in batched(rows, _ROWS_PER_CHUNK):
        miniatures = sketches.miniatures_of([square for _, square in batch])
        file.write(miniatures.tobytes())
        yield from (
            row.but(sketch=text) for (row, _), text in zip(batch, sketches.sketch(miniatures), strict=True)
        )


@contextlib.contextmanager
def _packing(path: str) -> Iterator[Callable[[Row, bytes], Row]]:
    """Yields what adds an image to a pack, and returns the row that refers to it."""
    with contextlib.ExitStack() as stack:
        opened: list[Any] = []

        def pack(row: Row, data: bytes) -> Row:
            if not opened:
                opened.append(stack.enter_context(storage.open_write(path)))
            row = row.but(path=path, offset=opened[0].tell())
            opened[0].write(data)
            return row

        yield pack


def _decode_files(rows: list[Row]) -> Iterator[Row]:
    files = [row if storage.is_web(row.path) else row.but(path=storage.resolve(row.path)) for row in rows]
    return (row for row, *_ in _decoded(read_images([row.but(digest="") for row in files], None)))


def _decoded(examples: Iterable[Example], reduce: bool = False) -> Iterator[_Decoded]:
    read = 0
    rejected = 0
    decode = functools.partial(_decode, reduce=reduce)
    for row, data, square in ordered_map_by_size(decode, examples, lambda example: len(example[1])):
        progress.advance(rejected=bool(row.problem))
        read += 1
        rejected += bool(row.problem)
        yield row, data, square
    count("rows_read", read)
    count("rows_rejected", rejected)


def _decode(example: Example, reduce: bool) -> _Decoded:
    row, data = example
    if row.problem:
        return row, data, _NO_SQUARE
    photo = decoding.reduce_photo(data) if reduce else None
    stored = photo[1].data if photo else data
    try:
        image = decoding.decode(stored, draft=True)
    except decoding.UnreadableImageError as error:
        return row.but(problem=str(error), digest=""), b"", _NO_SQUARE
    own_digest = fingerprints.of_bytes(data)
    # A record may say which image it was converted from, and that is the one by which it is known.
    digest = row.digest or own_digest
    row = row.but(
        digest=digest,
        size=len(data),
        warning=decoding.warning_for(photo[0] if photo else image, storage.file_name(row.path)),
        blank=decoding.why_blank(image),
        reduced=(len(stored), fingerprints.of_bytes(stored)) if photo or digest != own_digest else None,
    )
    return row, stored, decoding.tiny_square(image)
