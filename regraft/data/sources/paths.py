"""A path that was given as data, and what a task finds there."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from regraft import storage
from regraft.data import tables
from regraft.data.listing import ListedFile, Source
from regraft.settings import CommonSettings
from regraft.spool import Spool
from regraft.storage import archives, cache

SettingsT = TypeVar("SettingsT", bound=CommonSettings)


class SourceListing(NamedTuple):
    """A source, its files, and the number of other files that were ignored."""

    source: Source
    files: Sequence[ListedFile]
    ignored: int = 0
    lists: Sequence[str] = ()  # the paths of those that were read
    columns: Any = None  # what a task wants to know of the training data while it lists held-out data

    def in_archive(self, archive: str, top: str) -> "SourceListing":
        """Refers to an archive in place of its unpacked copy, so that the listing holds on any machine."""
        version = os.path.basename(top)
        folder = os.path.relpath(self.source.folder, top)
        source = self.source.model_copy(
            update={"archive": archive, "archive_version": version, "folder": folder}
        )
        files = Spool(replace(file, version=file.version and version) for file in self.files)
        return self._replace(source=source, files=files)


@dataclass(frozen=True)
class DataPath(Generic[SettingsT]):
    """Its properties are cached, as several readers may ask for them in turn.

    Attributes:
        path: Absolute, or remote.
        display_name: As the user gave it.
        options: The task's settings.
        unlabelled: Whether examples without any labels are accepted, as one class.
        split: Set for validation and test data.
        ignores_labels: For prediction, where no label or split may cost an example its row.
        given: Every path that the user named, by its split. The training data's is "".
        training: For held-out data: the training data, if that could be listed.
        classes: Those of --classes.
    """

    path: str
    display_name: str
    options: SettingsT
    unlabelled: bool = False
    split: str = ""
    ignores_labels: bool = False
    given: Mapping[str, str] = field(default_factory=dict)
    training: SourceListing | None = None
    classes: Collection[str] = ()

    @cached_property
    def has_class_list(self) -> bool:
        """Whether it is training data of which any example may lack its label."""
        return bool(self.classes) and not self.split

    @cached_property
    def is_file(self) -> bool:
        return storage.is_file(self.path)

    @cached_property
    def is_folder(self) -> bool:
        return not self.is_file and storage.is_folder(self.path)

    @cached_property
    def is_archive(self) -> bool:
        """Whether it is a zip or tar file other than a workbook. Downloads a remote file."""
        local = self.is_file and cache.local_file(self.path)
        return bool(local and archives.is_archive(local) and not tables.is_workbook(local))


def unpack(archive: str) -> str:
    """Returns the folder of an archive's content, in this machine's cache."""
    top = archives.unpack(archive)
    archives.refuse_incomplete(top, archive)
    return top
