"""Reads the images of any source for batch prediction. Labels and splits play no part."""

import errno
import itertools
import operator
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from regraft import storage
from regraft.data.listing import MISSING_FILE, ListedFile, Listing, Source
from regraft.data.row_counts import Tally, refuse_difference
from regraft.data.rows import Row
from regraft.errors import Problems
from regraft.parallel import batched
from regraft.registry.entries import STAGED
from regraft.settings import SourceOptions
from regraft.spool import Spool
from regraft.storage import fingerprints, urls
from regraft.tasks.batch_inputs import CHUNK_ROWS, COPIES, Input, Preview
from regraft.tasks.images import decoding, thumbnails
from regraft.tasks.images.data import readers
from regraft.tasks.images.data.readers.base import DataPath
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME
from regraft.tasks.images.data.scan import uploaded

LABEL_COLUMNS: Sequence[str] = ("image", "label")
_DENIED = os.strerror(errno.EACCES)


def list_inputs(paths: Sequence[str], options: SourceOptions) -> Listing:
    listed: list[Source] = []
    files, ignored, problems = Spool[ListedFile](), 0, Problems()
    for are_images, names in itertools.groupby(paths, _names_images):
        for group in [list(names)] if are_images else ([name] for name in names):
            with problems.collect():
                data = DataPath(storage.resolve(group[0]), group[0], options, True, ignores_labels=True)
                source, own, others, _ = _loose(group) if are_images else readers.list_source(data, ())
                # Two folders may both have a 1.jpg.
                prefix = group[0] if len(paths) > 1 and source.reader == "folder" and not are_images else ""
                for file in own:
                    path = file.path or file.name
                    files.append(
                        replace(file, name=os.path.join(prefix, file.name), path=path, source=len(listed))
                    )
                listed.append(source)
                ignored += others
    problems.raise_any()
    return Listing(task="images", sources=listed, files=files, ignored=ignored)


def _names_images(name: str) -> bool:
    path = storage.resolve(name)
    return bool(IMAGE_NAME.search(storage.file_name(path))) and not storage.is_folder(path)


def _loose(names: list[str]) -> readers.SourceListing:
    """Lists image files that were named one by one, or by a pattern. A missing one is a row too."""
    files = []
    for name in names:
        path = storage.resolve(name)
        matches = [] if storage.is_file(path) else storage.glob(path)
        for shown, file in zip(matches, matches, strict=True) if matches else [(name, path)]:
            entry = storage.stat(file) or MISSING_FILE
            files.append(ListedFile(shown, size=entry.size, version=entry.version, path=file))
    # os.path.commonpath would break a bucket's //.
    folder = os.path.dirname(os.path.commonprefix([file.path for file in files]))  # noqa: RUF071
    source = Source(
        location=files[0].path, folder=folder, about="image files", reader="folder", rows=len(files)
    )
    return readers.SourceListing(source, files)


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    for index, files in itertools.groupby(listing.files, operator.attrgetter("source")):
        source, own = listing.sources[index], listing.model_copy(update={"files": Spool(files)})
        rows = readers.file_rows(own, index)
        rows = uploaded(rows, f"{upload_to}/{index}") if upload_to else rows
        versions = (file.version for file in own.files)
        is_sharded = readers.reader_of(source).SHARDED
        for batch in batched(zip(rows, versions, strict=True), 1 if is_sharded else CHUNK_ROWS):
            yield {
                "reader": source.reader,
                "layout": source.layout,
                "files": [asdict(row) for row, _ in batch],
                "versions": [version for _, version in batch],
                "uploads": upload_to,
                # The next run in a cloud may replace what this one staged.
                "are_loose": not (is_sharded or source.archive or f"/{STAGED}/" in source.location),
            }


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    reader, files, tally = readers.READERS[chunk["reader"]], [Row(**row) for row in chunk["files"]], Tally()
    if positions is not None and not reader.SHARDED:  # whose positions are within each file
        files = [row if n in positions else row.but(problem="is not needed") for n, row in enumerate(files)]
        positions = None
    count = 0
    for row, data in reader.read(files, chunk["layout"], positions, tally):
        count += 1
        lasts = chunk["are_loose"] and not (chunk["uploads"] and row.path.startswith(chunk["uploads"]))
        name, digest = row.name or row.where, fingerprints.of_bytes(data)
        yield Input(
            name,
            data,
            row.where,
            row.problem,
            digest,
            row.path if lasts else "",
            row.problem.endswith(_DENIED),
        )
    refuse_difference(
        files[0].name, sum(tally.by_file.values()) if reader.SHARDED else len(files), count, "reading"
    )


def preview(found: Input) -> Preview:
    return Preview(picture=thumbnails.plain(decoding.normalise(found.value).data))


def to_label(found: Input, folder: str) -> Sequence[str]:
    """An image that has no file of its own, or whose path a CSV file cannot or must not hold, is copied."""
    if found.path.isprintable() and found.path and not urls.has_secret(found.path):
        return found.path, ""
    kind = str(decoding.open_header(found.value).format).lower()
    name = f"{COPIES}/{found.digest[:16]}.{'jp2' if kind == 'jpeg2000' else kind}"
    storage.write_bytes(f"{folder}/{name}", found.value)
    return name, ""
