from regraft.data.sources import lister
from regraft.parallel import batched
from regraft.tasks.inputs import CHUNK_ROWS, Input, Preview

from .data import sources

LABEL_COLUMNS = ("number", "label")


def from_argument(argument, options):
    return [Input(argument, argument)]


def from_request(instance, index):
    return instance


def from_upload(upload, limit):
    return [upload.content]


def list_inputs(paths, options):
    return lister.list_inputs("signs", sources.list_path, paths, options)


def chunks(listing, upload_to):
    for source in listing.sources:
        yield from batched((line.split()[0] for line in sources.lines_in(source.location)), CHUNK_ROWS)


def read(chunk, positions=None):
    return (Input(number, number, digest=number) for number in chunk)


def preview(item):
    return Preview(text=item.value)


def to_label(item, folder):
    return item.value, ""
