"""Assigns each example a split and a place in it, both by a hash of its content alone."""

import collections
import hashlib
import re
from collections.abc import Collection, Iterable, Sequence

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
UNSPLIT = "all"
# Under this many examples, a head is scored by cross-validation in so many folds.
SMALL_DATA = 1000
FOLDS = 5
_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "eval", "evaluation", "dev"), VALIDATION),
    **dict.fromkeys(("devel", "testa"), VALIDATION),
    **dict.fromkeys(("test", "testing", "testb"), TEST),
}
_STORE = re.compile(r"(?i)[ _-]?(images|imgs|data|set)$")


def named(word: str) -> str:
    """Returns the split that a word such as val names, or ""."""
    return _WORDS.get(word.strip().lower(), "")


def in_file_name(path: str) -> str:
    """Returns the last split that a path names, as in flowers_validation_00001."""
    return next(filter(None, map(named, reversed(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path)))), "")


def in_folders(path: str, labels: Collection[str]) -> str:
    """Returns the split that the last such folder of a path is named for, unless that is its label."""
    folders = (folder for folder in re.split(r"[/\\]", path)[:-1] if folder not in labels)
    names = [named(_STORE.sub("", folder)) for folder in folders]
    return next(filter(None, reversed(names)), "")


def held_out_only(splits: Sequence[str]) -> list[str]:
    """Clears the user's train split, from which missing splits are hashed, and any split that all share."""
    lone = len(set(splits)) == 1
    return ["" if lone or split == TRAIN else split for split in splits]


def _uniform(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") / 2**64


def shares(split: str, explicit: Collection[str] = ()) -> dict[str, float]:
    """Returns each split's fraction of the hashed examples. One that the user supplied gets none."""
    if split == "none":
        return {UNSPLIT: 1.0}
    percentages = dict(zip(SPLITS, map(float, split.split("/")), strict=True))
    held_out = {name: percentages[name] / 100 for name in (VALIDATION, TEST) if name not in explicit}
    fractions = {TRAIN: 1 - sum(held_out.values()), **held_out}
    return {name: share for name, share in fractions.items() if share > 1e-9}


def assign(key: str, seed: int, split_shares: dict[str, float]) -> str:
    """Returns the split for a content hash. It does not depend on any other example."""
    point = _uniform(f"{seed}:{key}")
    for name, share in split_shares.items():
        point -= share
        if point < 0:
            return name
    return list(split_shares)[-1]


def shuffle_key(key: str, seed: int) -> float:
    """Returns a sort key that mixes classes evenly, independent of the split's hash."""
    return _uniform(f"order:{seed}:{key}")


def can_fold(keys: Iterable[object]) -> bool:
    """Tells whether some examples fill the folds. Those with one key must share a fold."""
    sizes = collections.Counter(keys)
    return len(sizes) >= 2 * FOLDS and max(sizes.values()) * FOLDS <= 2 * sizes.total()
