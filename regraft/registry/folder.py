"""A registry in a folder, local or in a bucket.

Nothing in it is ever replaced. A version's files go first, and it exists only once the log names it. Each
entry of the log is a file that only one writer can create, so a killed run leaves no lock behind.
"""

import re
from collections.abc import Callable
from typing import ClassVar

from regraft import storage
from regraft.errors import RegraftError
from regraft.registry.entries import Entry, History, Version
from regraft.storage.documents import Document
from regraft.storage.types import missing_bucket


class RegistryHeader(Document):
    FILE: ClassVar[str] = "registry.json"
    HOLDS: ClassVar[str] = "a registry"
    REMEDY: ClassVar[str] = Entry.REMEDY


class Registry:
    def __init__(self, folder: str, name: str = "") -> None:
        self.folder, self.name = folder, name or folder

    def exists(self) -> bool:
        return RegistryHeader.is_in(self.folder) and bool(RegistryHeader.read(self.folder))

    def prepare(self) -> None:
        """Creates the registry unless it exists."""
        storage.refuse_unwritable(self.folder)
        # Checked before exists(): a concurrent run writes the header before any other file.
        has_files = storage.is_file(self.folder) or (
            storage.is_folder(self.folder) and any(e.name[0] != "." for e in storage.walk(self.folder))
        )
        if self.exists():
            return
        if has_files:
            raise RegraftError(
                f"{self.folder} holds other files, and no registry. Give --registry a new or empty folder."
            )
        try:
            RegistryHeader().write(self.folder)
        except FileNotFoundError:
            raise missing_bucket(self.folder) from None

    def history(self) -> History:
        log = f"{self.folder}/log"
        names = [name for name in storage.names_in(log) if re.fullmatch(r"\d{8}\.json", name)]
        entries = storage.map_files(lambda name: Entry.read(log, name), names, log)
        return History(entries, int(names[-1][:8]) if names else 0)

    def folder_of(self, number: int) -> str:
        return f"{self.folder}/versions/{number}"

    def reserve(self, version: Version) -> Version:
        """Reserves an unused number, and so a folder, for a version. Returns the version with that number."""
        number = max(self.history().versions, default=0) + 1
        while True:
            numbered = version.model_copy(update={"number": number})
            if storage.create(f"{self.folder_of(number)}/{Version.FILE}", numbered.to_bytes()):
                return numbered
            number += 1

    def record(self, decide: Callable[[History], Entry]) -> Entry:
        """Appends the entry that `decide` returns. If another writer got there first, it is called again."""
        while True:
            entry = decide(history := self.history())
            if self._append(history, entry):
                return entry

    def _append(self, history: History, entry: Entry) -> bool:
        return storage.create(f"{self.folder}/log/{history.length + 1:08}.json", entry.to_bytes())

    def current_model(self) -> str:
        """Returns the current model's folder."""
        if not (number := self.history().number):
            raise RegraftError(
                f"The registry {self.name} has no current model.\n"
                "Train one from a checkpoint first, or see why each was refused: regraft models list"
            )
        return f"{self.folder_of(number)}/model"
