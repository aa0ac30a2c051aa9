"""Finds the files that a list names, though it was written on another machine or leaves off folders."""

import collections
import contextlib
import functools
import itertools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from regraft import storage
from regraft.data import splits
from regraft.errors import RegraftError, join_first
from regraft.spool import Spool
from regraft.tasks.images.data.readers.image_files import FilesByName, fold, is_side_file, walk

_SAMPLE = 200
# In a longer list, repeated rows are too few to sway the choice of a folder.
_MAX_DEDUPLICATED = 50_000
# A path as the list has it, and the split of its row.
Query = tuple[str, str]

_URI = re.compile(r"(gs|s3|minio|https?)://", re.IGNORECASE)
_LABEL_STUDIO = re.compile(r"/data/local-files/?\?d=")


@dataclass(frozen=True, slots=True)
class Located:
    path: str  # absolute, or relative to the base folder
    entry: storage.FileInfo | None = None  # None for a remote file, which is not checked here
    problem: str = ""


Finder = Callable[[Query], Located]


def locate(
    rows: Sequence[Query], labels: Collection[str], list_path: str, display_name: str, base_dir: str | None
) -> tuple[str, Finder]:
    """Resolves the paths in a list.

    One rule serves the whole list, so that a missing cat/1.jpg is never taken for dog/1.jpg.

    Args:
        rows: Each row's path and split.
        labels: The list's labels. A folder with such a name is never dropped from a path.
        list_path: The list's own path.
        display_name: Its name in messages.
        base_dir: The folder that the user named, if any.

    Returns:
        The base folder, and what gives the file that each of the rows leads to.
    """
    root = base_dir or os.path.dirname(list_path)
    paths = Spool((_as_path(name), split) for name, split in rows if not _URI.match(name))
    climbs = storage.is_bucket(root) and any(path.startswith("../") for path, _ in paths)
    start = f"{root.rstrip('/')}/" if base_dir else list_path
    on_disk = None
    if paths and not (storage.is_web(root) or climbs):
        queries = list(dict.fromkeys(paths)) if len(paths) <= _MAX_DEDUPLICATED else paths
        root, on_disk = _on_disk(queries, labels, root, bool(base_dir), display_name)

    def find(row: Query) -> Located:
        if _URI.match(row[0]):
            return _remote(row[0])
        path = _as_path(row[0])
        return on_disk((path, row[1])) if on_disk else Located(_joined(start, path))

    return root, find


def locate_as_written(
    rows: Sequence[Query], base: str, resolved: Iterable[tuple[Query, Located]]
) -> dict[Query, Located]:
    """Returns the rows whose files lie where the `resolved` ones do, with no part of a path dropped."""
    prefixes = {
        (split, "/".join(located.path.split("/")[: -len(_as_path(name).split("/"))]))
        for (name, split), located in resolved
        if located.entry
    }
    lookup = _PathLookup()
    results = {}
    for name, split in rows:
        paths = {posixpath.join(prefix, _as_path(name)) for other, prefix in prefixes if other == split}
        if storage.is_remote(base):
            tried = [Located(path, storage.stat(f"{base}/{path}")) for path in paths]
        else:
            tried = [lookup.find(base, path) for path in paths]
        if len(hits := [located for located in tried if located.entry]) == 1:
            results[name, split] = hits[0]
    return results


def _joined(start: str, path: str) -> str:
    if storage.is_bucket(start):
        scheme, _, rest = start.partition("://")
        return f"{scheme}://" + posixpath.normpath(posixpath.join(posixpath.dirname(rest), path))
    quoted = urllib.parse.quote(path.lstrip("/"), safe="/%?=&")
    return urllib.parse.urljoin(start, f"/./{quoted}" if path.startswith("/") else f"./{quoted}")


def _remote(uri: str) -> Located:
    if uri.lower().startswith("minio://"):
        return Located("", problem="must be written with s3://, and the store's address in AWS_ENDPOINT_URL")
    uri = re.sub(r"^\w+", lambda scheme: scheme[0].lower(), uri)
    try:
        # A row keeps its own secrets, as other machines may fetch it, and there may be millions.
        return Located(uri if storage.is_web(uri) else storage.resolve(uri))
    except RegraftError:
        return Located("", problem="is not a whole address")


def _as_path(name: str) -> str:
    if name.lower().startswith("file://"):
        name = urllib.parse.unquote(name[len("file://") :])
    elif served := _LABEL_STUDIO.match(name):
        name = urllib.parse.unquote(name[served.end() :])
    return posixpath.normpath(os.path.expanduser(name.replace("\0", "").replace("\\", "/")))


def _on_disk(
    queries: Sequence[Query], labels: Collection[str], root: str, is_explicit: bool, display_name: str
) -> tuple[str, Finder]:
    sample = queries[:: max(1, len(queries) // _SAMPLE)]
    lookup = _PathLookup()

    def hits(base: str) -> int:
        return sum(bool(lookup.find(base, path).entry) for path, _ in sample)

    elsewhere = [*(os.path.normpath(root + "/.." * levels) for levels in (1, 2, 3)), os.getcwd()]
    bases = [root, *([] if is_explicit or storage.is_remote(root) else elsewhere)]
    # A bare name may well mean another file in a folder above, so for those the search comes first.
    bare = not any("/" in path for path, _ in sample)
    best = next((base for base in (bases[:1] if bare else bases) if 2 * hits(base) > len(sample)), "")
    if not best:
        best = max(bases, key=hits)
        search = _search(queries, labels, root, display_name)
        count = sum(bool(search(item)) for item in sample)
        if count and (count >= hits(best) or 2 * count > len(sample)):
            return root, lambda item: _one_of(search(item), root, item[0])
    return best, lambda item: lookup.find(best, item[0])


def _one_of(entries: list[storage.FileInfo], root: str, path: str) -> Located:
    if len(entries) > 1:
        return Located(path, problem=f"could be any of {join_first(entry.name for entry in entries)}")
    return Located(entries[0].name, entries[0]) if entries else _missing(root, path)


def _missing(folder: str, path: str) -> Located:
    return Located(path, problem="was not found" + ("" if os.path.isabs(path) else f" (looked in {folder})"))


class _PathLookup:
    """Finds a path as it is written, or else in another case or with the extension that it lacks."""

    def __init__(self) -> None:
        self._files = FilesByName()
        self._listed = set[str]()

    def _spelt_like(self, folder: str, name: str) -> list[str]:
        if folder not in self._listed:
            self._listed.add(folder)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._files.add(
                    folder, (storage.FileInfo(other, 0, "") for other in sorted(os.listdir(folder)))
                )
        return [entry.name for entry in self._files.named(folder, fold(name))]

    def find(self, base: str, path: str) -> Located:
        if storage.is_remote(base):
            return _missing(base, path)
        if entry := storage.stat(os.path.join(base, path)):
            return Located(path, entry)
        real = "/" if os.path.isabs(path) else ""
        for part in filter(None, path.split("/")):
            folder = os.path.join(base, real)
            matches = [part] if part == ".." else self._spelt_like(folder, part)
            if len(matches) > 1 and part not in matches:
                return Located(path, problem=f"could be any of {join_first(matches)}; give its whole name")
            if not matches:
                return _missing(base, path)
            real = os.path.join(real, part if part in matches else matches[0])
        entry = storage.stat(os.path.join(base, real))
        return Located(real, entry) if entry else _missing(base, path)


def _search(
    queries: Sequence[Query], labels: Collection[str], root: str, display_name: str
) -> Callable[[Query], list[storage.FileInfo]]:
    """Returns what gives the files anywhere under `root` that one of the paths could mean."""
    files = FilesByName()
    files.add("", (entry for entry in walk(root, root) if not is_side_file(entry.name)))

    def matches(path: str, dropped: int) -> list[tuple[str, storage.FileInfo]]:
        """Returns the files that end in the path, less `dropped` folders, each with its prefix."""
        *folders, name = fold(path).split("/")[dropped:]
        split_hint = splits.in_file_name(os.path.basename(os.path.dirname(path)))
        parts = ((entry.name.split("/")[:-1], entry) for entry in files.named("", name))
        return [
            ("/".join(above[: len(above) - len(folders)]), entry)
            for above, entry in parts
            if (not folders or list(map(fold, above[-len(folders) :])) == folders)
            and not (split_hint and splits.in_file_name("".join(above[-1:])) not in ("", split_hint))
        ]

    # Only folders that every row shares are dropped, and no class: the rest may be what tells files apart.
    classes = set(map(fold, labels)) - {""}
    common = functools.reduce(_shared_folders, (fold(path).split("/")[:-1] for path, _ in queries))
    shared = len(list(itertools.takewhile(lambda folder: folder not in classes, common)))
    sample = [path for path, _ in queries[:: max(1, len(queries) // _SAMPLE)]]
    hits = [sum(bool(matches(path, dropped)) for path in sample) for dropped in range(shared + 1)]
    dropped = next((n for n, count in enumerate(hits) if 2 * count > len(sample)), hits.index(max(hits)))
    only = {}
    for split in {split for _, split in queries}:
        candidates = (matches(path, dropped) for path, other in queries if other == split)
        prefixes = ({prefix for prefix, _ in pairs} for pairs in candidates)
        only[split] = _common_prefix(prefixes, split, root, display_name)

    def search(query: Query) -> list[storage.FileInfo]:
        path, split = query
        entries = [entry for prefix, entry in matches(path, dropped) if only[split] in (None, prefix)]
        return [e for e in entries if f"/{e.name}".endswith(f"/{path}")] or entries

    return search


def _shared_folders(one: list[str], other: list[str]) -> list[str]:
    return [a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


def _common_prefix(prefixes: Iterable[set[str]], split: str, root: str, display_name: str) -> str | None:
    """Returns the folder to keep to where names recur in several, as in train/1.jpg and test/1.jpg."""
    counts = collections.Counter[str]()
    rows = 0
    recur = False
    for choices in prefixes:
        counts.update(choices)
        rows += 1
        recur = recur or len(choices) > 1
    if not recur:
        return None
    likely = sorted(prefix for prefix, count in counts.items() if 2 * count > rows)
    meant = [prefix for prefix in likely if splits.in_file_name(prefix) == (split or splits.TRAIN)]
    if len(meant) == 1 or "" in likely:
        return meant[0] if len(meant) == 1 else ""
    if len(likely) > 1:
        raise RegraftError(
            f"The files that {display_name} names are in each of {join_first(likely)}, under {root}.\n"
            "Name the right folder with --base-dir."
        )
    return next((prefix for prefix in likely if counts[prefix] >= 0.95 * rows), None)
