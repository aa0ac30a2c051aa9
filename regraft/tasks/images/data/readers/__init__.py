"""The table of the readers of images."""

from collections.abc import Iterator

from regraft import storage
from regraft.data.listing import Listing, Source
from regraft.data.rows import Row
from regraft.storage import urls
from regraft.tasks.images.data.readers import (
    folders,
    lists,
    parquet_shards,
    split_lists,
    tfrecords,
    webdataset,
)
from regraft.tasks.images.data.readers.base import Reader

# The first match wins, and the last two take almost any file or folder. Listings store the names.
READERS: dict[str, Reader] = {
    "parquet": parquet_shards,
    "webdataset": webdataset,
    "split-lists": split_lists,
    "tfrecords": tfrecords,
    "list": lists,
    "folder": folders,
}


def reader_of(source: Source) -> Reader:
    """Returns a listed source's reader. Older listings name none, and have a layout only for TFRecords."""
    return READERS[source.reader or ("tfrecords" if source.layout else "folder")]


def file_rows(listing: Listing, index: int) -> Iterator[Row]:
    """Yields the files of the source at `index`, as its reader's `read` takes them."""
    source = listing.sources[index]
    base = source.base()
    list_name = storage.file_name(source.location)
    for file in listing.files:
        if file.source == index:
            where = f"{file.listed_in or list_name}, line {file.line}" if file.line else ""
            path = urls.whole(file.location(base))
            problem = file.problem
            group = file.group
            yield Row(
                path,
                file.name,
                file.label,
                file.size,
                file.split,
                "",
                problem,
                group,
                where,
                ids=file.ids,
                kept=file.kept,
            )
