"""Finds the files that a list names, though it was written on another machine or leaves off folders."""

import collections
import contextlib
import functools
import itertools
import os
import posixpath
import re
import unicodedata
import urllib.parse
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from regraft import storage
from regraft.data import splits
from regraft.errors import RegraftError, join_first
from regraft.tasks.images.sources.image_files import IMAGE_NAME, is_side_file, walk

SAMPLE = 200
# A path as the list has it, and the split of its row.
Wanted = tuple[str, str]

_URI = re.compile(r"(gs|https?)://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Located:
    path: str  # absolute, or relative to the base folder
    entry: storage.FileInfo | None = None  # None for a remote file, which is not asked after here
    problem: str = ""


def locate(
    rows: Sequence[Wanted], labels: Collection[str], list_path: str, shown: str, base_dir: str | None
) -> tuple[str, dict[Wanted, Located]]:
    """The base folder, and where each name leads.

    One rule serves the whole list, so that a missing cat/1.jpg is never taken for dog/1.jpg.
    """
    home = base_dir or os.path.dirname(list_path)
    paths = {row: (_as_path(row[0]), row[1]) for row in rows if not _URI.match(row[0])}
    climbs = storage.is_bucket(home) and any(path.startswith("../") for path, _ in paths.values())
    if storage.is_web(home) or climbs or not paths:
        start = f"{home.rstrip('/')}/" if base_dir else list_path
        found = {row: Located(_joined(start, path)) for row, (path, _) in paths.items()}
    else:
        home, by_path = _on_disk(list(dict.fromkeys(paths.values())), labels, home, bool(base_dir), shown)
        found = {row: by_path[path] for row, path in paths.items()}
    return home, {row: found.get(row) or _remote(row[0]) for row in rows}


def _joined(start: str, path: str) -> str:
    if storage.is_bucket(start):
        return "gs://" + posixpath.normpath(
            posixpath.join(posixpath.dirname(start.removeprefix("gs://")), path)
        )
    quoted = urllib.parse.quote(path.lstrip("/"), safe="/%?=&")
    return urllib.parse.urljoin(start, "/" * path.startswith("/") + f"./{quoted}")


def _remote(uri: str) -> Located:
    try:
        return Located(storage.resolve(re.sub(r"^\w+", lambda scheme: scheme[0].lower(), uri)))
    except RegraftError:
        return Located("", problem="is not a whole address")


def _as_path(name: str) -> str:
    if name.lower().startswith("file://"):
        name = urllib.parse.unquote(name[len("file://") :])
    return posixpath.normpath(os.path.expanduser(name.replace("\0", "").replace("\\", "/")))


def _on_disk(
    wanted: list[Wanted], labels: Collection[str], home: str, home_is_given: bool, shown: str
) -> tuple[str, dict[Wanted, Located]]:
    sample = wanted[:: max(1, len(wanted) // SAMPLE)]
    direct = _Direct()

    def hits(base: str) -> int:
        return sum(bool(direct.find(base, path).entry) for path, _ in sample)

    elsewhere = [*(os.path.normpath(home + "/.." * levels) for levels in (1, 2, 3)), os.getcwd()]
    bases = [home, *([] if home_is_given or storage.is_remote(home) else elsewhere)]
    # A bare name may well mean another file in a folder above, so for those the search comes first.
    bare = not any("/" in path for path, _ in sample)
    best = next((base for base in (bases[:1] if bare else bases) if 2 * hits(base) > len(sample)), "")
    if not best:
        best = max(bases, key=hits)
        searched = search(wanted, labels, home, shown)
        count = sum(bool(searched[item]) for item in sample)
        if count and (count >= hits(best) or 2 * count > len(sample)):
            return home, {item: _one_of(entries, home, item[0]) for item, entries in searched.items()}
    return best, {item: direct.find(best, item[0]) for item in wanted}


def _one_of(entries: list[storage.FileInfo], home: str, path: str) -> Located:
    if len(entries) > 1:
        return Located(path, problem=f"could be any of {join_first(entry.name for entry in entries)}")
    return Located(entries[0].name, entries[0]) if entries else _missing(home, path)


def _missing(folder: str, path: str) -> Located:
    return Located(path, problem="was not found" + f" (looked in {folder})" * (not os.path.isabs(path)))


class _Direct:
    """A path as it stands; or else in another case, or with the extension that it lacks."""

    def __init__(self) -> None:
        self._spellings = functools.cache(self._list)

    @staticmethod
    def _list(folder: str) -> dict[str, list[str]]:
        spellings = collections.defaultdict(list)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for name in sorted(os.listdir(folder)):
                for spelling in {name, IMAGE_NAME.sub("", name)}:
                    spellings[folded(spelling)].append(name)
        return spellings

    def find(self, base: str, path: str) -> Located:
        if storage.is_remote(base):
            return _missing(base, path)
        if entry := storage.stat(os.path.join(base, path)):
            return Located(path, entry)
        real = "/" if os.path.isabs(path) else ""
        for part in filter(None, path.split("/")):
            matches = (
                [part] if part == ".." else self._spellings(os.path.join(base, real)).get(folded(part), [])
            )
            if len(matches) > 1 and part not in matches:
                return Located(path, problem=f"could be any of {join_first(matches)}; give its whole name")
            if not matches:
                return _missing(base, path)
            real = os.path.join(real, part if part in matches else matches[0])
        entry = storage.stat(os.path.join(base, real))
        return Located(real, entry) if entry else _missing(base, path)


def folded(text: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", text).casefold()


def search(
    wanted: Sequence[Wanted], labels: Collection[str], home: str, shown: str
) -> dict[Wanted, list[storage.FileInfo]]:
    """The files that each path could be."""
    by_name = collections.defaultdict(list)
    for entry in walk(home, home):
        if not is_side_file(entry.name):
            for spelling in {entry.name, IMAGE_NAME.sub("", entry.name)}:
                by_name[folded(os.path.basename(spelling))].append(entry)

    def matches(path: str, dropped: int) -> list[tuple[str, storage.FileInfo]]:
        """Each with the folder that the rest of the path starts in."""
        *folders, name = folded(path).split("/")[dropped:]
        said = splits.in_file_name(os.path.basename(os.path.dirname(path)))
        parts = ((entry.name.split("/")[:-1], entry) for entry in by_name.get(name, []))
        return [
            ("/".join(above[: len(above) - len(folders)]), entry)
            for above, entry in parts
            if (not folders or list(map(folded, above[-len(folders) :])) == folders)
            and not (said and splits.in_file_name("".join(above[-1:])) not in ("", said))
        ]

    # Only folders that every row shares are dropped, and no class: the rest may be what tells files apart.
    classes = set(map(folded, labels))
    levels = map(set, zip(*(folded(path).split("/")[:-1] for path, _ in wanted), strict=False))
    shared = sum(
        1 for _ in itertools.takewhile(lambda level: len(level) == 1 and not level & classes, levels)
    )
    sample = [path for path, _ in wanted[:: max(1, len(wanted) // SAMPLE)]]
    hits = [sum(bool(matches(path, dropped)) for path in sample) for dropped in range(shared + 1)]
    dropped = next((n for n, count in enumerate(hits) if 2 * count > len(sample)), hits.index(max(hits)))
    found = {}
    for split in {split for _, split in wanted}:
        options = {path: matches(path, dropped) for path, other in wanted if other == split}
        only = _one_start([{start for start, _ in pairs} for pairs in options.values()], split, home, shown)
        for path, pairs in options.items():
            entries = [entry for start, entry in pairs if only in (None, start)]
            found[path, split] = [e for e in entries if f"/{e.name}".endswith(f"/{path}")] or entries
    return found


def _one_start(starts: list[set[str]], split: str, home: str, shown: str) -> str | None:
    """The folder to keep to, where names recur in several, as in train/1.jpg and test/1.jpg."""
    if all(len(found) < 2 for found in starts):
        return None
    counts = collections.Counter(start for found in starts for start in found)
    likely = sorted(start for start, count in counts.items() if 2 * count > len(starts))
    meant = [start for start in likely if splits.in_file_name(start) == (split or splits.TRAIN)]
    if len(meant) == 1 or "" in likely:
        return meant[0] if len(meant) == 1 else ""
    if len(likely) > 1:
        raise RegraftError(
            f"The files that {shown} names are in each of {join_first(likely)}, under {home}.\n"
            "Name the right folder with --base-dir."
        )
    return next((start for start in likely if counts[start] >= 0.95 * len(starts)), None)
