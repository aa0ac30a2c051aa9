"""A registry's log: a numbered file for each entry, and a copy of each."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from regraft import storage
from regraft.errors import DamagedError
from regraft.registry.entries import Entry, Version
from regraft.registry.history import History
from regraft.storage.documents import Document

ENTRIES = "log"
COPIES = "log-copy"


class _Decision(Document):
    """What a version's verdict has in common with the entry that added it."""

    FILE: ClassVar[str] = "verdict.json"
    HOLDS: ClassVar[str] = "a verdict"

    time: str
    outcome: Any
    reasons: list[str]
    current: int | None


def file_name(number: int) -> str:
    return f"{number:08}.json"


def numbers_in(folder: str) -> set[int]:
    return {int(name[:8]) for name in storage.names_in(folder) if re.fullmatch(r"\d{8}\.json", name)}


def read_entry(folder: str, number: int) -> Entry | None:
    """Returns None if it is missing or damaged."""
    with contextlib.suppress(DamagedError):
        return Entry.read(folder, file_name(number))
    return None


def read(registry: str) -> History:
    """Reads each entry, or else its copy, or else what the verdict of the version that it added says."""
    log = f"{registry}/{ENTRIES}"
    copies = f"{registry}/{COPIES}"
    numbers = range(1, max(numbers_in(log) | numbers_in(copies), default=0) + 1)
    entries = dict(zip(numbers, storage.map_files(lambda n: read_entry(log, n), numbers, log), strict=True))
    unread = [number for number, entry in entries.items() if not entry]
    entries |= {number: read_entry(copies, number) for number in unread}
    known = {number: entry for number, entry in entries.items() if entry}
    damaged = [n for n in unread if n in known]
    lost = [n for n in unread if n not in known]
    # Release 0.1 kept no copies, so a lost last entry shows only in the version that it added.
    tail = [e for e in judged_since(registry, list(known.values())) if not _has_copies(e)]
    if not lost or lost[-1] != len(numbers):
        lost += range(len(numbers) + 1, len(numbers) + 1 + len(tail))
    length = max([len(numbers), *lost])
    if lost:
        known |= _recover(_unlisted(registry, known.values(), first=1), known, lost)
    proved = not length or length in known
    return History([known[number] for number in sorted(known)], length, damaged, lost, proved)


def _has_copies(entry: Entry) -> bool:
    return bool(entry.version and "libraries" in entry.version.model_fields_set)


def judged_since(registry: str, entries: Sequence[Entry]) -> list[Entry]:
    """Rebuilds the entries of versions that were judged after the log's end, and which it does not name."""
    first = 1 + max((entry.version.number for entry in entries if entry.version), default=0)
    end = max((entry.time for entry in entries), default="")
    return [entry for entry in _unlisted(registry, entries, first) if entry.time > end]


def _unlisted(registry: str, entries: Iterable[Entry], first: int) -> list[Entry]:
    listed = {entry.version.number for entry in entries if entry.version}
    unlisted = []
    for number in itertools.count(first):
        folder = f"{registry}/versions/{number}"
        if number > max(listed, default=0) and not storage.is_folder(folder):
            break
        if number not in listed:
            with contextlib.suppress(DamagedError, ValueError):
                fields = _Decision.read(folder).model_dump()
                unlisted.append(Entry(**fields, by="", version=Version.read(folder)))
    return unlisted


def _recover(unlisted: list[Entry], known: dict[int, Entry], lost: list[int]) -> dict[int, Entry]:
    """Takes for lost entries those of the unlisted versions that were judged between their neighbours."""
    recovered: dict[int, Entry] = {}
    for _, run in itertools.groupby(enumerate(lost), lambda pair: pair[1] - pair[0]):
        gap = [number for _, number in run]
        before = known.get(gap[0] - 1)
        after = known.get(gap[-1] + 1)
        inside = [
            e for e in unlisted if (not before or before.time < e.time) and (not after or e.time < after.time)
        ]
        # With fewer, it is not known which entries they were, so none is taken for the last.
        if len(inside) <= len(gap):
            recovered |= dict(zip(gap, sorted(inside, key=lambda entry: entry.time), strict=False))
    return recovered


def append(registry: str, history: History, entry: Entry) -> bool:
    """Writes the entry that follows a history, unless another writer has. Returns whether it did."""
    log = f"{registry}/{ENTRIES}"
    copies = f"{registry}/{COPIES}"
    if not storage.create(f"{log}/{file_name(history.length + 1)}", entry.to_bytes()):
        return False
    # Also the copies that a killed run, or release 0.1, did not write.
    for number in set(range(1, history.length + 2)) - numbers_in(copies):
        if read_entry(log, number):
            storage.copy(f"{log}/{file_name(number)}", f"{copies}/{file_name(number)}")
    return True
