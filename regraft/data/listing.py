"""The files that a data set refers to, at one moment."""

import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from regraft import progress, storage
from regraft.data.doubts import Doubt, of_kind
from regraft.data.reasons import Reason
from regraft.errors import RegraftError, join_first
from regraft.parallel import ordered_map
from regraft.settings.base import Options
from regraft.settings.data import DoubtKind
from regraft.settings.reading import Reading
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import fingerprints, long_lists, urls
from regraft.storage.documents import Document, Value
from regraft.storage.long_lists import ListShard, LongList, StoredList

MAX_ROWS = 20_000_000
# Of texts and questions, which one process parses.
MAX_PACKED_ROWS = 2_000_000
# Beside the listings, which share the shards that are alike.
_SHARDS = "shards"
# Beside a listing: the secrets of its sources, for a pipeline whose runner does not pass them on.
_SECRETS = "secrets.json"
MISSING_FILE = storage.FileInfo("", 0, "missing")


class Source(Value):
    """One path that the user gave: the training, validation or test data."""

    location: str
    about: str  # how it was read, for the user
    # Where its files' paths start. With an archive, that is relative to the archive's top.
    folder: str
    archive: str = ""
    archive_version: str = ""
    reader: str = ""  # for a task that has several
    layout: dict[str, Any] | None = None  # what the reader needs to parse the files
    names: dict[str, str] = {}  # noqa: RUF012  (of numeric labels; pydantic copies it)
    names_are_lines: bool = False  # so that it is still open whether they count from 0 or 1
    warnings: list[str] = []  # noqa: RUF012
    doubts: list[Doubt] = Field(default=[], exclude_if=lambda doubts: not doubts)
    objections: list[str] = []  # noqa: RUF012  (doubts about the classes, as release 0.2 stored them)
    # Counted in the data itself, and never from `Listing.files`. None until then.
    rows: int | None = None
    shards: int | None = None  # the files that were found, where each holds many rows
    # Whether an example may have any number of labels, and what separates those in one cell.
    multi_label: bool = Field(default=False, exclude_if=lambda multi_label: not multi_label)
    unlabelled: bool = Field(default=False, exclude_if=lambda unlabelled: not unlabelled)  # and yet accepted
    label_separator: str = Field(default="", exclude_if=lambda separator: not separator)
    reading: Reading = Field(default=Reading(), exclude_if=lambda reading: reading == Reading())
    kept: list[str] = Field(default=[], exclude_if=lambda kept: not kept)  # the columns that results carry

    def base(self) -> str:
        """Returns the path of `folder` on this machine, unpacking the archive if there is one."""
        if not self.archive:
            return self.folder
        from regraft.storage import archives

        top = archives.unpack(self.archive)
        if os.path.basename(top) != self.archive_version:
            raise RegraftError(f"{self.archive} changed during the run. Run again.")
        return os.path.normpath(os.path.join(top, self.folder))


@dataclass(frozen=True, slots=True)
class ListedFile:
    """One file of a source. It is one example, unless the source's files hold many."""

    name: str  # as the user knows it, or a URL's public name
    label: str = ""
    split: str = ""  # empty unless the user chose it
    size: int = 0
    version: str = ""
    source: int = 0  # an index into Listing.sources
    path: str = ""  # where it differs from the name
    group: str = ""
    line: int = 0  # in the list that names it
    problem: str = ""
    ids: dict[str, str] | None = None  # by their columns: those that may tell which rows belong together
    listed_in: str = ""  # the list that names it, where the source has several
    # That of its problem, which JSON would otherwise lose.
    code: Annotated[str, Field(exclude_if=lambda code: not code)] = ""
    kept: Annotated[dict[str, str] | None, Field(exclude_if=lambda kept: not kept)] = None  # as in `Row`

    def __post_init__(self) -> None:
        if isinstance(self.problem, Reason):
            object.__setattr__(self, "code", self.problem.code.value)
        elif self.problem and self.code:
            object.__setattr__(self, "problem", Reason(self.problem, self.code))

    def location(self, base: str) -> str:
        path = self.path or self.name
        return path if storage.is_remote(path) else os.path.join(base, path)


class Correction(Value):
    """A label that replaces the one in the data."""

    file: str
    label: str
    sha256: str = ""  # where it is given, it finds the example and its copies under any name


_FIELDS = operator.attrgetter(*ListedFile.__slots__)


class Listing(Document):
    """The sources of a data set and their files, as check_inputs stores them.

    In version 2, which only a long listing has, `shards` holds the files. Version 3 has sets of labels.
    """

    FILE: ClassVar[str] = "listing.json"
    HOLDS: ClassVar[str] = "a listing from check_inputs"
    LATEST_VERSION: ClassVar[int] = 3

    task: str
    sources: list[Source]
    files: LongList[ListedFile]
    ignored: int
    shards: list[ListShard] = Field(default=[], exclude_if=lambda shards: not shards)
    corrections: list[Correction] = Field(default=[], exclude_if=lambda corrections: not corrections)
    # The classes that the user's flags name, and that no earlier model vouches for. Each has its flag.
    named_labels: dict[str, str] = Field(default={}, exclude_if=lambda named: not named)

    @property
    def reading(self) -> Reading:
        return self.sources[0].reading

    @property
    def kept(self) -> list[str]:
        return list(dict.fromkeys(name for source in self.sources for name in source.kept))

    @property
    def multi_label(self) -> bool:
        return any(source.multi_label for source in self.sources)

    def locations(self) -> list[str]:
        return [source.location for source in self.sources]

    def doubts(self) -> list[Doubt]:
        stored = of_kind(
            DoubtKind.ODD_CLASSES, *(text for source in self.sources for text in source.objections)
        )
        return [*stored, *(doubt for source in self.sources for doubt in source.doubts)]

    def rows(self) -> int:
        """Returns the number of rows in all the sources. Raises if one has not been counted."""
        if uncounted := [source.location for source in self.sources if source.rows is None]:
            raise RegraftError(
                f'The task "{self.task}" did not count the rows of {join_first(uncounted)}, so a lost one '
                "would go unnoticed.\nSet Source.rows where the data is read."
            )
        return sum(source.rows or 0 for source in self.sources)

    def size(self, unknown: int = 1 << 20) -> int:
        """Returns the bytes in all the files. One that has not been looked at counts as `unknown`."""
        return sum(file.size if file.version or file.problem else unknown for file in self.files)

    def read_with(self, options: Options) -> Self:
        """Returns a copy whose training source has the settings that were given, beside those it found."""
        return self.with_reading(settings=options.remembered() | self.reading.settings)

    def with_reading(self, **fields: object) -> Self:
        first, *others = self.sources
        reading = first.reading.model_copy(update=fields)
        return self.model_copy(update={"sources": [first.model_copy(update={"reading": reading}), *others]})

    def with_rows(self, counts: Sequence[int]) -> Self:
        """Returns a copy with a count for each source, for data that is counted only as it is read."""
        pairs = zip(self.sources, counts, strict=True)
        return self.model_copy(update={"sources": [s.model_copy(update={"rows": n}) for s, n in pairs]})

    def samples(self, upload: bool) -> Iterator[str]:
        """Yields a file of each source that workers must read where it is. `upload` copies the local ones."""
        for index, source in enumerate(self.sources):
            if file := next((f for f in self.files if f.source == index and f.size and not f.problem), None):
                path = urls.whole(file.location(source.folder))
                yield from [path] if storage.is_remote(path) or not upload else []

    def fingerprint_of_rows(self) -> str:
        """Hashes the names and labels alone, regardless of their order."""
        return fingerprints.of_long_value(sorted_on_disk((file.name, file.label) for file in self.files))

    def held_out(self) -> Self:
        """Returns a copy in which every file is test data, which a task may check less strictly."""
        return self.model_copy(update={"files": Spool(replace(file, split="test") for file in self.files)})

    def with_versions(self) -> Self:
        """Fetches the versions of the remote files that a list names, so that a change alters the listing."""

        def stat(file: ListedFile) -> ListedFile:
            entry = storage.stat(file.location("")) or MISSING_FILE
            progress.advance()
            return replace(file, size=entry.size, version=entry.version)

        def is_unknown(file: ListedFile) -> bool:
            return not file.version and not file.problem

        if not (unknown := sum(map(is_unknown, self.files))):
            return self
        with progress.meter("Checking remote files", unknown):
            updated = ordered_map(stat, filter(is_unknown, self.files), storage.CONNECTIONS)
            files = Spool(next(updated) if is_unknown(file) else file for file in self.files)
        return self.model_copy(update={"files": files})

    def save(self, work: str) -> str:
        """Stores the listing under its own hash, so that its URI changes exactly when the data does."""
        storage.make_private(f"{work}/listings")  # a listed image's path is its whole URL
        if long_lists.is_long(len(self.files)):
            shards = long_lists.write(f"{work}/listings/{_SHARDS}", "listing", map(_FIELDS, self.files))
            update = {"format_version": 2, "files": [], "shards": shards}
        else:
            update = {"format_version": 1, "shards": []}
        update |= {"format_version": 3} if self.multi_label else {}
        data = self.model_copy(update=update).to_bytes()
        folder = f"{work}/listings/{fingerprints.of_bytes(data)[:32]}"
        places = {place for source in self.sources for place in (source.location, source.archive)}
        if not urls.inherited() and (secrets := urls.packed(places | {f"{s.folder}/" for s in self.sources})):
            storage.write_bytes(f"{folder}/{_SECRETS}", secrets.encode())
        storage.write_bytes(f"{folder}/{self.FILE}", data)
        return folder

    @classmethod
    def read(cls, folder: str, name: str = "") -> Self:
        listing = super().read(folder, name)
        if not urls.inherited() and storage.is_file(f"{folder}/{_SECRETS}"):
            urls.unpack(storage.read_bytes(f"{folder}/{_SECRETS}"))
        if not listing.shards:
            return listing
        files = StoredList(f"{os.path.dirname(folder)}/{_SHARDS}", listing.shards, lambda x: ListedFile(*x))
        return listing.model_copy(update={"files": Spool(files)})

    @classmethod
    def is_in(cls, folder: str, name: str = "") -> bool:
        return os.path.basename(os.path.dirname(folder)) == "listings" and super().is_in(folder, name)


def refuse_too_many_rows(listing: Listing, noun: str) -> None:
    if listing.rows() > MAX_PACKED_ROWS:
        raise RegraftError(
            f"The data has {listing.rows():,} {noun}s, over the limit of {MAX_PACKED_ROWS:,}. Use a part."
        )
