from collections.abc import Collection, Iterator, Sequence
from typing import Any

from regraft.data.listing import Listing
from regraft.data.sources import lister
from regraft.parallel import batched
from regraft.settings.reading import Reading
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview, Upload

from .data import sources
from .settings import SignSettings


def from_argument(argument: Any, options: SignSettings) -> list[Input]:
    return [Input(argument, argument)]


def from_request(instance: Any, index: int) -> Any:
    return instance


def from_upload(upload: Upload, limit: int) -> list[bytes]:
    return [upload.content]


def list_inputs(paths: Sequence[str], options: SignSettings) -> Listing:
    return lister.list_inputs("signs", sources.list_path, paths, options)


def chunks(listing: Listing, upload_to: str) -> Iterator[Any]:
    for source in listing.sources:
        yield from batched((line.split()[0] for line in sources.lines_in(source.location)), CHUNK_ROWS)


def read(chunk: Any, positions: Collection[int] | None = None) -> Iterator[Input]:
    return (Input(number, number, digest=number) for number in chunk)


def preview(item: Input) -> Preview:
    return Preview(text=item.value)


def label_columns(reading: Reading) -> Sequence[str]:
    return ("number", "label")


def to_label(item: Input, folder: str) -> Sequence[str]:
    return item.value, ""
