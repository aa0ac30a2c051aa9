"""regraft models verify: checks every file of a registry, and names each repair. It changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from regraft import storage
from regraft.registry import integrity, log
from regraft.registry.folder import Registry, RegistryHeader
from regraft.registry.history import History


@dataclass(frozen=True)
class Damage:
    file: str
    problem: str
    repair: str


@dataclass(frozen=True)
class Verification:
    versions: int
    entries: int
    damaged: list[Damage]
    without_model: list[int]  # versions whose model was removed to save space
    without_checksums: list[int]  # versions whose files could only be opened


def verify(registry: Registry) -> Verification:
    history = registry.history()
    removed = [
        number
        for number in history.versions
        if number != history.number and not integrity.has_model(registry.folder_of(number))
    ]
    damaged = list(_log_damage(registry, history))
    models = {
        number: integrity.model_damage(f"{registry.folder_of(number)}/model", entry.checksums)
        for number, entry in history.added.items()
        if number not in removed
    }
    sound = [number for number, damage in models.items() if not damage]
    for number, entry in history.added.items():
        folder = registry.folder_of(number)
        for name, text in models.get(number, {}).items():
            damaged.append(Damage(f"{folder}/{name}", text, _model_repair(registry, history, number, sound)))
        if number in removed and not storage.is_folder(folder):
            continue
        repair = "Restore it from a backup. The version's model does not depend on it."
        if number != history.number:
            repair = f"Restore it from a backup, or give the version up by removing the folder {folder}."
        if entry.checksums and history.latest and number == history.latest.number:
            repair += " Running again with the same data and settings may also write it again."
        results = integrity.results_damage(folder, entry.checksums)
        damaged += [Damage(f"{folder}/{name}", text, repair) for name, text in results.items()]
    unchecked = [number for number, entry in history.added.items() if not entry.checksums]
    return Verification(len(history.versions), history.length, damaged, removed, unchecked)


def _log_damage(registry: Registry, history: History) -> Iterator[Damage]:
    bad = "is missing or damaged"
    if not registry.has_sound_header():
        yield Damage(f"{registry.folder}/{RegistryHeader.FILE}", bad, 'Write {"format_version": 1} into it.')
    for number in history.damaged:
        repair = f"Copy {registry.entry_path(number, log.COPIES)} over it."
        yield Damage(registry.entry_path(number), bad, repair)
    for number in history.lost:
        confirm = registry.command("promote", history.number or "VERSION")
        repair = f"Restore it from a backup, or give it up by saying which version is current: {confirm}"
        yield Damage(registry.entry_path(number), f"{bad}, and has no copy", repair)
    for unlisted in log.judged_since(registry.folder, history.entries):
        assert unlisted.version
        yield Damage(
            registry.folder_of(unlisted.version.number),
            "has a verdict from after the log's end",
            "If the log's last entries were lost, restore them from a backup. If its run was killed at that "
            "moment, remove the folder.",
        )
    for number in sorted(log.numbers_in(f"{registry.folder}/{log.COPIES}")):
        entry = registry.entry_path(number)
        copy = registry.entry_path(number, log.COPIES)
        if not log.read_entry(f"{registry.folder}/{log.ENTRIES}", number):
            continue
        if not log.read_entry(f"{registry.folder}/{log.COPIES}", number):
            yield Damage(copy, "is damaged", f"Copy {entry} over it.")
        elif storage.read_bytes(entry) != storage.read_bytes(copy):
            yield Damage(
                entry, "differs from its copy", f"Compare it with {copy}, and keep the right one in both."
            )


def _model_repair(registry: Registry, history: History, number: int, sound: list[int]) -> str:
    restore = "Restore it from a backup, or"
    if number != history.number:
        return f"{restore} remove the folder {registry.folder_of(number)}/model."
    earlier = [other for other in reversed(history.rollback_stack) if other in sound]
    if not earlier:
        return f"{restore} train a new version and make it current: {registry.command('promote', 'VERSION')}"
    if earlier[0] == history.rollback_stack[-2]:
        return f"{restore} go back to version {earlier[0]}: {registry.command('rollback')}"
    return f"{restore} go back to version {earlier[0]}: {registry.command('promote', earlier[0])}"
