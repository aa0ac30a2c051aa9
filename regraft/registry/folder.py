"""A registry in a folder, local or in a bucket.

A version's files go first, and it exists only once the log names it, with their checksums. Each entry of the
log is a file that only one writer can create, so a killed run leaves no lock behind.
"""

import shlex
import shutil
from collections.abc import Callable
from typing import ClassVar

from regraft import progress, storage
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.registry import integrity, log
from regraft.registry.entries import Entry, Version
from regraft.registry.history import History
from regraft.storage.cache import local_folder
from regraft.storage.documents import Document
from regraft.storage.types import missing_bucket

_ALARMING_REFUSALS = 3


class RegistryHeader(Document):
    FILE: ClassVar[str] = "registry.json"
    HOLDS: ClassVar[str] = "a registry"


def is_registry(folder: str) -> bool:
    """Returns whether a folder is one, by its header or, if that is damaged, by its log."""
    first = log.file_name(1)
    return RegistryHeader.is_in(folder) or (
        not storage.is_web(folder)
        and any(Entry.is_in(f"{folder}/{name}", first) for name in (log.ENTRIES, log.COPIES))
    )


class Registry:
    def __init__(self, folder: str, name: str = "") -> None:
        self.folder = folder
        self.name = name or folder

    def command(self, verb: str, *arguments: object) -> str:
        """Returns a regraft models command on this registry, for a message."""
        return " ".join(["regraft models", verb, shlex.quote(self.name), *map(str, arguments)])

    def exists(self) -> bool:
        """Fails on a registry of a later format. A damaged header holds nothing that the log lacks."""
        if is_present := is_registry(self.folder):
            self.has_sound_header()
        return is_present

    def has_sound_header(self) -> bool:
        try:
            return bool(RegistryHeader.read(self.folder))
        except DamagedError:
            return False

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
        return log.read(self.folder)

    def entry_path(self, number: int, folder: str = log.ENTRIES) -> str:
        return f"{self.folder}/{folder}/{log.file_name(number)}"

    def proved(self, history: History) -> History:
        """Returns the history, unless its current version cannot be told."""
        # One may be a killed run's, and runs that race for a new registry may have begun its log since.
        if not history.length and len(log.judged_since(self.folder, [])) > 1 and not self.history().length:
            raise DamagedError(
                f"{self.folder} has versions, but its log is gone.\n"
                f"Restore {log.ENTRIES}/ from a backup, or start a new registry."
            )
        if history.proved and (history.current or not history.number):
            return history
        known = next((entry.current for entry in reversed(history.entries) if entry.current), "VERSION")
        raise DamagedError(
            f"{self.entry_path(max(history.lost, default=history.length))} is missing or damaged, and has no "
            "copy, so the current version cannot be told.\n"
            f"Restore it from a backup, or say which version is current: {self.command('promote', known)}"
        )

    def warnings(self, history: History) -> list[str]:
        """Tells of damage that was worked around."""
        paths = [self.entry_path(number) for number in (*history.damaged, *history.lost)]
        paths += [] if self.has_sound_header() else [f"{self.folder}/{RegistryHeader.FILE}"]
        message = (
            f"Warning: missing or damaged: {join_first(paths)}. For the repair: {self.command('verify')}"
        )
        return [message] if paths else []

    def alarm(self, refusals: int) -> list[str]:
        """Takes how many versions in a row were refused. Says so if retraining has come to a stop."""
        message = (
            f"WARNING: THE LAST {refusals} MODELS WERE ALL REFUSED, so the model in use is getting old. "
            f"For the reasons: {self.command('list')}"
        )
        return [message] if refusals >= _ALARMING_REFUSALS else []

    def folder_of(self, number: int) -> str:
        return f"{self.folder}/versions/{number}"

    def reserve(self, version: Version) -> Version:
        """Reserves an unused number, and so a folder, for a version. Returns the version with that number."""
        history = self.history()
        number = max(history.number or 0, *history.versions, 0) + 1
        while True:
            numbered = version.model_copy(update={"number": number})
            if storage.create(f"{self.folder_of(number)}/{Version.FILE}", numbered.to_bytes()):
                return numbered
            number += 1

    def record(self, decide: Callable[[History], Entry]) -> Entry:
        """Appends the entry that `decide` returns. If another writer got there first, it is called again."""
        while True:
            entry = decide(history := self.history())
            if entry.outcome != "overridden" and not history.proved:  # that says by itself what is current
                self.proved(history)
            if log.append(self.folder, history, entry):
                return entry

    def sound_model(self, history: History, number: int) -> str:
        """Returns a local copy of a version's model. If it is not whole, the error names no remedy."""
        model = f"{self.folder_of(number)}/model"
        checksums = history.added[number].checksums
        if integrity.is_pruned(self.folder_of(number)):
            kept = (
                str(other)
                for other in reversed(history.versions)
                if integrity.has_model(self.folder_of(other))
            )
            raise DamagedError(
                f"The model of version {number} was pruned. These have theirs: {join_first(kept, 10)}."
            )
        if not integrity.has_model(self.folder_of(number)):
            raise DamagedError(f"The model of version {number} is gone from {model}.")
        local = local_folder(model)
        if (damage := integrity.model_damage(local, checksums)) and local != model:
            shutil.rmtree(local)  # the damage may be in this machine's cache alone
            damage = integrity.model_damage(local_folder(model), checksums)
        if damage:
            files = join_first(
                f"{self.folder_of(number)}/{name} {problem}" for name, problem in damage.items()
            )
            raise DamagedError(f"The model of version {number} is damaged: {files}.")
        return local

    def remedy_for_current(self) -> str:
        return f"Restore it from a backup, or go back to the version before: {self.command('rollback')}"

    def current_version(self) -> Version:
        """Returns the current version, once its model is found to be whole."""
        history = self.proved(self.history())
        if not (current := history.current):
            raise RegraftError(
                f"The registry {self.name} has no current model.\n"
                "Train one from a checkpoint first, or see why each was refused: regraft models list"
            )
        try:
            self.sound_model(history, current.number)
        except DamagedError as error:
            raise DamagedError(f"{error}\n{self.remedy_for_current()}") from None
        for warning in self.warnings(history):
            progress.note(warning)
        return current

    def current_model(self) -> str:
        """Returns the current model's folder."""
        return f"{self.folder_of(self.current_version().number)}/model"
