"""Tells from a folder's names whether its files of lines are classes, or texts beside their labels."""

import itertools
import re
from collections.abc import Iterable, Sequence

from regraft.data import splits
from regraft.data.listing import ListedFile
from regraft.data.tables.labels import normalised

_LABEL_WORDS = {"label", "labels", "y", "target", "targets", "intent", "intents", "lab"}
_TEXT_WORDS = {"text", "texts", "x", "sentence", "sentences", "data", "seq", "in", "input", "inputs", "docs"}
_SUFFIXES = {"txt", "gz", "bz2", "xz"}
_WORD = re.compile(r"[^\W_]+")


def _words(name: str) -> list[str]:
    return [word for word in _WORD.findall(name) if word.lower() not in _SUFFIXES]


def named_for_splits(names: Sequence[str]) -> list[str]:
    """Returns the files like train.txt and cooking.valid, if nothing else tells them apart."""
    named = [name for name in names if splits.in_file_name(name)]
    rests = {tuple(word for word in _words(name) if not splits.named(word)) for name in named}
    return named if len(rests) == 1 else []


def parallel(names: Sequence[str]) -> list[ListedFile]:
    """Returns each file of texts that has a file of labels, which is its `listed_in`."""

    def without(name: str, dropped: set[str]) -> tuple[str, ...]:
        return tuple(word for word in map(str.lower, _words(name)) if word not in dropped)

    labels = {
        without(name, _LABEL_WORDS): name
        for name in names
        if without(name, _LABEL_WORDS) != without(name, set())
    }
    texts = [name for name in names if name not in labels.values()]
    paired = ((name, labels.get(without(name, _TEXT_WORDS))) for name in texts)
    return [ListedFile(name, split=splits.in_file_name(name), listed_in=its) for name, its in paired if its]


def _shared_start(lists: Iterable[list[str]]) -> list[tuple[str, ...]]:
    return list(itertools.takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False)))


def by_class(names: Sequence[str]) -> list[ListedFile]:
    """Labels each file by the words of its name that the others lack, as "neg" in reviews.neg."""
    words = {name: [word for word in _words(name) if not splits.named(word)] for name in names}
    first = len(_shared_start(words.values()))
    last = len(_shared_start(own[first:][::-1] for own in words.values()))
    files = []
    for name, own in words.items():
        # With the hyphens and spaces between them.
        label = re.search(r"[\W_]+".join(map(re.escape, own[first : len(own) - last])), name)
        files.append(ListedFile(name, normalised(label[0]) if label else "", splits.in_file_name(name)))
    return files
