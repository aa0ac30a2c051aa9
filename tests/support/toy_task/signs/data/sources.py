import os

from regraft import storage
from regraft.data.listing import ListedFile, Listing, Source
from regraft.data.sources.paths import DataPath, SourceListing
from regraft.data.sources.sample import Match, Sample
from regraft.storage import fingerprints

from ..settings import SignSettings


def lines_in(path: str) -> list[str]:
    return storage.read_bytes(path).decode().splitlines()


def match(sample: Sample) -> Match:
    return Match.CERTAIN if sample.path.endswith(".numbers") else Match.NO


def list_path(data: DataPath[SignSettings]) -> SourceListing:
    folder, name = os.path.split(data.path)
    source = Source(location=data.path, folder=folder, about="numbers", rows=len(lines_in(data.path)))
    return SourceListing(source, [ListedFile(name, version=fingerprints.of_file(data.path))])


def refuse_unfit(listing: Listing, options: SignSettings) -> None:
    """Refuses nothing."""
