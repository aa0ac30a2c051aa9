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
from collections.abc import Sequence
from dataclasses import dataclass

from regraft import storage
from regraft.errors import RegraftError, some
from regraft.images.sources.files import IMAGE_NAME, is_side_file, walk
from regraft.records import splitting

_SAMPLE = 200
_URI = re.compile(r"(gs|https?)://", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Located:
    path: str  # absolute, or relative to the base folder
    entry: storage.Entry | None = None  # None for a remote file, which is not asked after here
    problem: str = ""


def locate(
    names: Sequence[str], list_path: str, shown: str, base_dir: str | None
) -> tuple[str, list[Located]]:
    """The base folder, and where each name leads.

    One rule serves the whole list, so that a missing cat/1.jpg is never taken for dog/1.jpg.
    """
    home = base_dir or os.path.dirname(list_path)
    paths = {name: _as_path(name) for name in names if not _URI.match(name)}
    if storage.is_web(home) or not paths:
        start = f"{home.rstrip('/')}/" if base_dir else list_path
        found = {name: Located(urllib.parse.urljoin(start, _quoted(path))) for name, path in paths.items()}
    else:
        home, by_path = _on_disk(list(dict.fromkeys(paths.values())), home, bool(base_dir), list_path, shown)
        found = {name: by_path[path] for name, path in paths.items()}
    return home, [found.get(name) or _remote(name) for name in names]


def _quoted(path: str) -> str:
    return "/" * path.startswith("/") + "./" + urllib.parse.quote(path.lstrip("/"), safe="/%?=&")


def _remote(uri: str) -> Located:
    try:
        return Located(storage.resolve(re.sub(r"^\w+", lambda scheme: scheme[0].lower(), uri)))
    except RegraftError:
        return Located("", problem="is not a whole address")


def _as_path(name: str) -> str:
    if name.lower().startswith("file://"):
        name = urllib.parse.unquote(name[len("file://") :])
    return posixpath.normpath(os.path.expanduser(name.replace("\0", "").replace("\\", "/")))


def _folded(text: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", text).casefold()


def _on_disk(
    paths: list[str], home: str, home_is_given: bool, list_path: str, shown: str
) -> tuple[str, dict[str, Located]]:
    sample = paths[:: max(1, len(paths) // _SAMPLE)]
    direct = _Direct()
    best, hits = home, 0
    if not storage.is_remote(home):
        above = [home, *(os.path.normpath(home + "/.." * levels) for levels in (1, 2, 3)), os.getcwd()]
        for base in above[:1] if home_is_given else above:
            if (count := sum(bool(direct.find(base, path).entry) for path in sample)) > hits:
                best, hits = base, count
            if 2 * hits > len(sample):
                break
    if 2 * hits <= len(sample):
        searched = _searched(paths, home, list_path, shown)
        if sum(bool(searched[path].entry) for path in sample) > hits:
            return home, searched
    found = {path: direct.find(best, path) for path in paths}
    return best, found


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
                    spellings[_folded(spelling)].append(name)
        return spellings

    def find(self, base: str, path: str) -> Located:
        if storage.is_remote(base):
            return _missing(base, path)
        if entry := storage.stat(os.path.join(base, path)):
            return Located(path, entry)
        real = "/" if os.path.isabs(path) else ""
        for part in filter(None, path.split("/")):
            matches = (
                [part] if part == ".." else self._spellings(os.path.join(base, real)).get(_folded(part), [])
            )
            if len(matches) > 1 and part not in matches:
                return Located(path, problem=f"could be any of {some(matches)}; give its whole name")
            if not matches:
                return _missing(base, path)
            real = os.path.join(real, part if part in matches else matches[0])
        entry = storage.stat(os.path.join(base, real))
        return Located(real, entry) if entry else _missing(base, path)


def _searched(paths: list[str], home: str, list_path: str, shown: str) -> dict[str, Located]:
    """Matches the ends of the paths against every file under the folder."""
    by_name = collections.defaultdict(list)
    for entry in walk(home, home):
        if not is_side_file(entry.name):
            for spelling in {entry.name, IMAGE_NAME.sub("", entry.name)}:
                by_name[_folded(os.path.basename(spelling))].append(entry)

    def matches(path: str, dropped: int) -> list[tuple[str, storage.Entry]]:
        """Each with the folder that the rest of the path starts in."""
        *folders, name = _folded(path).split("/")[dropped:]
        parts = ((entry.name.split("/")[:-1], entry) for entry in by_name.get(name, []))
        return [
            ("/".join(above[: len(above) - len(folders)]), entry)
            for above, entry in parts
            if not folders or list(map(_folded, above[-len(folders) :])) == folders
        ]

    # Only folders that every row shares are dropped: the rest may be what tells two files apart.
    levels = zip(*(_folded(path).split("/")[:-1] for path in paths), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
    sample = paths[:: max(1, len(paths) // _SAMPLE)]
    hits = [sum(bool(matches(path, dropped)) for path in sample) for dropped in range(shared + 1)]
    dropped = next((n for n, count in enumerate(hits) if 2 * count > len(sample)), hits.index(max(hits)))
    starts = [{start for start, _ in matches(path, dropped)} for path in sample]
    only = _one_start(starts, home, list_path, shown)
    found = {}
    for path in paths:
        entries = [entry for start, entry in matches(path, dropped) if only in (None, start)]
        entries = [e for e in entries if f"/{e.name}".endswith(f"/{path}")] or entries
        if len(entries) > 1:
            found[path] = Located(path, problem=f"could be any of {some(e.name for e in entries)}")
        else:
            found[path] = Located(entries[0].name, entries[0]) if entries else _missing(home, path)
    return found


def _one_start(starts: list[set[str]], home: str, list_path: str, shown: str) -> str | None:
    """The folder to keep to, where names recur in several, as in train/1.jpg and test/1.jpg."""
    counts = collections.Counter(start for found in starts for start in found)
    likely = sorted(start for start, count in counts.items() if 2 * count > len(starts))
    if len(likely) <= 1:
        return likely[0] if likely and any(len(found) > 1 for found in starts) else None
    split = splitting.in_file_name(storage.file_name(list_path)) or splitting.TRAIN
    meant: list[str] = [start for start in likely if not start] or [
        s for s in likely if splitting.in_file_name(s) == split
    ]
    if len(meant) != 1:
        raise RegraftError(
            f"The files that {shown} names are in each of {some(likely)}, under {home}.\n"
            "Name the right folder with --base-dir."
        )
    return meant[0]
