"""Finds the files that a list names, though it was written on another machine or leaves off folders."""

import collections
import contextlib
import functools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from regraft import storage
from regraft.errors import RegraftError, some
from regraft.images.sources import searching
from regraft.images.sources.files import IMAGE_NAME
from regraft.images.sources.searching import Wanted, folded

_URI = re.compile(r"(gs|https?)://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Located:
    path: str  # absolute, or relative to the base folder
    entry: storage.Entry | None = None  # None for a remote file, which is not asked after here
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
    sample = wanted[:: max(1, len(wanted) // searching.SAMPLE)]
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
        searched = searching.search(wanted, labels, home, shown)
        count = sum(bool(searched[item]) for item in sample)
        if count and (count >= hits(best) or 2 * count > len(sample)):
            return home, {item: _one_of(entries, home, item[0]) for item, entries in searched.items()}
    return best, {item: direct.find(best, item[0]) for item in wanted}


def _one_of(entries: list[storage.Entry], home: str, path: str) -> Located:
    if len(entries) > 1:
        return Located(path, problem=f"could be any of {some(entry.name for entry in entries)}")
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
                return Located(path, problem=f"could be any of {some(matches)}; give its whole name")
            if not matches:
                return _missing(base, path)
            real = os.path.join(real, part if part in matches else matches[0])
        entry = storage.stat(os.path.join(base, real))
        return Located(real, entry) if entry else _missing(base, path)
