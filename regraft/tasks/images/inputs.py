"""Reads images for prediction. Labels and splits play no part."""

import base64
import itertools
import operator
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from regraft import storage
from regraft.data import kept_columns
from regraft.data.listing import MISSING_FILE, ListedFile, Listing, Source
from regraft.data.reasons import Code, code_of
from regraft.data.row_counts import Tally, refuse_difference
from regraft.data.rows import Row
from regraft.data.sources import lister
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.errors import Problems, RegraftError
from regraft.parallel import batched
from regraft.registry.entries import STAGED
from regraft.settings.reading import Reading
from regraft.spool import Spool
from regraft.storage import fingerprints, urls
from regraft.tasks.images import decoding, thumbnails
from regraft.tasks.images.data import readers, sources
from regraft.tasks.images.data.readers.image_files import IMAGE_NAME, expand_inputs
from regraft.tasks.images.data.uploads import uploaded
from regraft.tasks.images.settings import ImageSettings
from regraft.tasks.inputs import CHUNK_ROWS, COPIES, Input, Preview, Upload


def from_argument(argument: Any, options: ImageSettings) -> list[Input]:
    if not isinstance(argument, str):
        raise RegraftError("This model labels images, and answers no questions. Name image files.")
    return [Input(path, path) for path in expand_inputs([argument])]


def from_request(instance: Any, index: int) -> bytes:
    for key in ("image_bytes", "content", "b64"):
        instance = instance.get(key, instance) if isinstance(instance, dict) else instance
    if isinstance(instance, bytes):  # from a binary tensor
        return instance
    try:
        text = "".join(instance.split()).replace("-", "+").replace("_", "/")
        return base64.b64decode(text, validate=True)
    except (AttributeError, TypeError, ValueError):
        raise RegraftError('it is not like {"image_bytes": {"b64": "..."}}, with a file in base64.') from None


def from_upload(upload: Upload, limit: int) -> list[bytes]:
    return [upload.content]


def list_inputs(paths: Sequence[str], options: ImageSettings) -> Listing:
    """Lists each path as a source, but image files that follow one another as one."""
    listings = []
    problems = Problems()
    for are_images, names in itertools.groupby(paths, _names_images):
        if are_images:
            with problems.collect():
                listings.append(_loose(list(names)))
            continue
        for name in names:
            with problems.collect():
                listings.append(_list_source(name, options, is_only=len(paths) == 1))
    problems.raise_any()
    kept_columns.refuse_missing(listing := lister.joined("images", listings), options)
    return listing


def _list_source(name: str, options: ImageSettings, is_only: bool) -> SourceListing:
    listed = sources.list_path(DataPath(storage.resolve(name), name, options, True, ignores_labels=True))
    # Two folders may both have a 1.jpg.
    prefix = name if listed.source.reader == "folder" and not is_only else ""
    named = (
        replace(file, name=os.path.join(prefix, file.name), path=file.path or file.name)
        for file in listed.files
    )
    return listed._replace(files=Spool(named))


def _names_images(name: str) -> bool:
    path = storage.resolve(name)
    return bool(IMAGE_NAME.search(storage.file_name(path))) and not storage.is_folder(path)


def _loose(names: list[str]) -> SourceListing:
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
    return SourceListing(source, files)


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    for index, files in itertools.groupby(listing.files, operator.attrgetter("source")):
        source = listing.sources[index]
        source_listing = listing.model_copy(update={"files": Spool(files)})
        rows = readers.file_rows(source_listing, index)
        rows = uploaded(rows, f"{upload_to}/{index}") if upload_to else rows
        versions = (file.version for file in source_listing.files)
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
    reader = readers.READERS[chunk["reader"]]
    files = [Row(**row) for row in chunk["files"]]
    tally = Tally()
    if positions is not None and not reader.SHARDED:  # whose positions are within each file
        files = [row if n in positions else row.but(problem="is not needed") for n, row in enumerate(files)]
        positions = None
    count = 0
    for row, data in reader.read(files, chunk["layout"], positions, tally):
        count += 1
        lasts = chunk["are_loose"] and not (chunk["uploads"] and row.path.startswith(chunk["uploads"]))
        name = row.name or row.where
        digest = fingerprints.of_bytes(data)
        yield Input(
            name,
            data,
            row.where,
            row.problem,
            digest,
            row.path if lasts else "",
            code_of(row.problem) == Code.DENIED,
            row.kept,
        )
    refuse_difference(
        files[0].name, sum(tally.by_file.values()) if reader.SHARDED else len(files), count, "reading"
    )


def preview(item: Input) -> Preview:
    data = decoding.normalise(item.value).data
    if item.explanation and item.explanation.box:
        return Preview(
            picture=thumbnails.with_heat(data, np.array(item.explanation.heat), item.explanation.box)
        )
    return Preview(picture=thumbnails.plain(data))


def label_columns(reading: Reading) -> Sequence[str]:
    return ("image", "label")


def to_label(item: Input, folder: str) -> Sequence[str]:
    """An image that has no file of its own, or whose path a CSV file cannot or must not hold, is copied."""
    if item.path.isprintable() and item.path and not urls.has_secret(item.path):
        return item.path, ""
    kind = str(decoding.open_header(item.value).format).lower()
    name = f"{COPIES}/{item.digest[:16]}.{'jp2' if kind == 'jpeg2000' else kind}"
    storage.write_bytes(f"{folder}/{name}", item.value)
    return name, ""
