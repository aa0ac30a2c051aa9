import os

from regraft import storage
from regraft.data.listing import ListedFile, Source
from regraft.data.sources.paths import SourceListing
from regraft.data.sources.sample import Match
from regraft.storage import fingerprints


def lines_in(path):
    return storage.read_bytes(path).decode().splitlines()


def match(sample):
    return Match.CERTAIN if sample.path.endswith(".numbers") else Match.NO


def list_path(data):
    folder, name = os.path.split(data.path)
    source = Source(location=data.path, folder=folder, about="numbers", rows=len(lines_in(data.path)))
    return SourceListing(source, [ListedFile(name, version=fingerprints.of_file(data.path))])


def refuse_unfit(listing):
    """Refuses nothing."""
