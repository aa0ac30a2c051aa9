"""regraft models prune: removes the models of old versions. Their reports and the log stay."""

import contextlib
import os
from typing import NamedTuple

from regraft import storage
from regraft.model_card import ModelCard
from regraft.registry import integrity
from regraft.registry.entries import now
from regraft.registry.folder import Registry
from regraft.registry.history import History


class Pruning(NamedTuple):
    kept: dict[int, list[str]]  # each version's reasons
    pruned: list[int]
    freed_bytes: int


def kept_versions(history: History, keep_last: int) -> dict[int, list[str]]:
    """Returns the versions whose models stay, each with the reasons.

    The best is the one that bounds the gate: of those that have been current, the highest in its comparisons.
    """
    measure = next((entry.measure for entry in reversed(history.entries) if entry.measure), "")
    levels = history.levels(measure)
    ranked = [(levels[number], number) for number in history.standing if number in levels]
    reasons = {
        "current": [history.number] if history.number else [],
        "best": [max(ranked)[1]] if ranked else [],
        "recent": sorted(history.versions)[-keep_last:],
    }
    numbers = sorted({number for own in reasons.values() for number in own})
    return {number: [reason for reason, own in reasons.items() if number in own] for number in numbers}


def prune(registry: Registry, keep_last: int, dry_run: bool = False) -> Pruning:
    """Is safe to stop and to repeat. It refuses if the current model is damaged, as an older is needed."""
    if (history := registry.proved(registry.history())).current:
        registry.current_version()
    pruned = []
    freed = 0
    for number in sorted(history.versions.keys() - kept_versions(history, keep_last).keys()):
        folder = registry.folder_of(number)
        files = _model_files(folder, history.added[number].checksums)
        # Asked anew, since someone may have rolled back meanwhile.
        if not files or number in kept_versions(registry.proved(registry.history()), keep_last):
            continue
        pruned.append(number)
        freed += sum(files.values())
        if not dry_run:
            _remove(folder, list(files))
    return Pruning(kept_versions(history, keep_last), pruned, freed)


def _model_files(folder: str, checksums: dict[str, str]) -> dict[str, int]:
    """Returns the size of each file that Regraft put in a version's model. Release 0.1 listed none."""
    entries = storage.walk(f"{folder}/model") if storage.is_folder(f"{folder}/model") else ()
    sizes = {f"{integrity.MODEL}{entry.name}": entry.size for entry in entries}
    return {name: size for name, size in sizes.items() if name in checksums or not checksums}


def _remove(folder: str, names: list[str]) -> None:
    integrity.Pruned(time=now()).write(folder)
    # With the card gone it counts as pruned, and not as damaged, however far the rest gets.
    storage.remove(f"{folder}/{integrity.MODEL}{ModelCard.FILE}")
    storage.map_files(storage.remove, (f"{folder}/{name}" for name in names), folder)
    for parent, _, _ in os.walk(f"{folder}/model", topdown=False):
        with contextlib.suppress(OSError):  # it holds a file of the user's
            os.rmdir(parent)
