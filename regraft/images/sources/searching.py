"""Matches the ends of a list's paths against every file under a folder."""

import collections
import itertools
import os
import unicodedata
from collections.abc import Collection, Sequence

from regraft import storage
from regraft.errors import RegraftError, some
from regraft.images.sources.files import IMAGE_NAME, is_side_file, walk
from regraft.records import splitting

SAMPLE = 200

# A path as the list has it, and the split of its row.
Wanted = tuple[str, str]


def folded(text: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", text).casefold()


def search(
    wanted: Sequence[Wanted], labels: Collection[str], home: str, shown: str
) -> dict[Wanted, list[storage.Entry]]:
    """The files that each path could be."""
    by_name = collections.defaultdict(list)
    for entry in walk(home, home):
        if not is_side_file(entry.name):
            for spelling in {entry.name, IMAGE_NAME.sub("", entry.name)}:
                by_name[folded(os.path.basename(spelling))].append(entry)

    def matches(path: str, dropped: int) -> list[tuple[str, storage.Entry]]:
        """Each with the folder that the rest of the path starts in."""
        *folders, name = folded(path).split("/")[dropped:]
        said = splitting.in_file_name(os.path.basename(os.path.dirname(path)))
        parts = ((entry.name.split("/")[:-1], entry) for entry in by_name.get(name, []))
        return [
            ("/".join(above[: len(above) - len(folders)]), entry)
            for above, entry in parts
            if (not folders or list(map(folded, above[-len(folders) :])) == folders)
            and not (said and splitting.in_file_name("".join(above[-1:])) not in ("", said))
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
    meant = [start for start in likely if splitting.in_file_name(start) == (split or splitting.TRAIN)]
    if len(meant) == 1 or "" in likely:
        return meant[0] if len(meant) == 1 else ""
    if len(likely) > 1:
        raise RegraftError(
            f"The files that {shown} names are in each of {some(likely)}, under {home}.\n"
            "Name the right folder with --base-dir."
        )
    return next((start for start in likely if counts[start] >= 0.95 * len(starts)), None)
