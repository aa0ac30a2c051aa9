"""Finds labels that were probably meant to be one, or several, or that are no classes at all."""

import collections
import difflib
import re
import shlex
import statistics
import unicodedata
from collections.abc import Iterable, Mapping

from regraft.data.doubts import Doubt, of_kind
from regraft.data.label_sets import ADVICE
from regraft.data.splits import TEST, TRAIN, VALIDATION
from regraft.errors import join_first
from regraft.settings.data import DoubtKind

_MAX_COMPARED = 2_000
# With fewer examples, a class for each proves nothing.
_MIN_EXAMPLES = 20
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", re.IGNORECASE)
_NO_LABEL = ("unlabeled", "unlabelled", "nolabel")
# What people write for the lack of a label, though each can be a class too.
MARK = re.compile(r"(?i)[-\u2013\u2014?_.]+|-1(\.0)?|none|null|nil|nan|<?na>?|#?n/a|\\N|unsure|skip(ped)?")


def _normalised(label: str) -> str:
    text = re.sub(r"[\s_]+|(?<=\w)-+(?=\w)", "", unicodedata.normalize("NFKC", label).casefold()).rstrip(".")
    # "7", "007" and "7.0" are what spreadsheets make of one number.
    number = re.fullmatch(r"0*(\d+?)(\.0+)?", label.strip())
    return number[1] if number else label if re.fullmatch(r"[-\d.]+", label) else text


def _quoted(labels: Iterable[str], counts: Mapping[str, int]) -> str:
    return join_first(f'"{label}" ({counts[label]:,})' for label in labels)


def find_misspelt(counts: Mapping[str, int]) -> list[Doubt]:
    """Returns doubts about labels that stand for another, for several or for none, given each one's count."""
    alike = collections.defaultdict(list)
    for label in sorted(counts):
        alike[_normalised(label)].append(label)
    similar = [
        f"These labels differ only in case, spacing, zeros or a full stop: {_quoted(labels, counts)}. "
        "Spell them alike, or each is a class."
        for labels in alike.values()
        if len(labels) > 1
    ]
    empty = [*(label for name in _NO_LABEL for label in alike.get(name, [])), *_rare_marks(counts)]
    if len(counts) > 1 and empty:
        similar.append(
            f"This looks like the lack of a label: {_quoted(empty, counts)}. Move those examples out of the "
            f"data, or for a table give --missing-labels={shlex.quote(','.join(empty))}; or it is a class."
        )
    doubts = of_kind(DoubtKind.SIMILAR_LABELS, *similar)
    if joined := [label for label in sorted(counts) if _joins_others(label, counts)]:
        doubts += of_kind(DoubtKind.JOINED_LABELS, _several(joined, counts))
    return doubts


def _rare_marks(counts: Mapping[str, int]) -> list[str]:
    """Returns the marks that are too rare to be a class, or that are mere signs among words."""
    others = {label: count for label, count in counts.items() if not MARK.fullmatch(label)}
    if len(others) < 2:
        return []
    usual = statistics.median(others.values())
    are_words = all(re.search(r"[^\W\d]", label) for label in others)
    marks = sorted(counts.keys() - others.keys())
    return [m for m in marks if 4 * counts[m] < usual or (are_words and not re.search(r"[^\W\d_]", m))]


def find_suspect(counts: Mapping[str, int]) -> list[str]:
    """Returns warnings about labels that are more likely than not to be what the user meant."""
    # Tags may never occur alone, but then a few words make up many labels.
    parts = {label: re.findall(r"[^\s|;,]+", label) for label in sorted(counts)}
    are_tags = len(counts) >= 2 * len({word for words in parts.values() for word in words})
    several = [
        label
        for label, words in parts.items()
        if len(words) > 1 and (are_tags or _listed(label) & counts.keys() - {label})
        if not _joins_others(label, counts)
    ]
    warnings = [_several(several, counts)] if several else []
    words = [label for label in sorted(counts) if not re.search(r"\d", label) and len(label) < 100]
    for label in words if len(words) <= _MAX_COMPARED else []:
        common = [
            w for w in words if counts[w] >= 10 * counts[label] and _normalised(w) != _normalised(label)
        ]
        if near := difflib.get_close_matches(label, common, n=1, cutoff=0.8):
            warnings.append(
                f"The rare label {_quoted([label], counts)} may be a misspelling of {_quoted(near, counts)}."
            )
    return warnings


def _several(labels: Iterable[str], counts: Mapping[str, int]) -> str:
    return f"These look like several labels, but each is one class: {_quoted(labels, counts)}. {ADVICE}"


def _listed(label: str) -> set[str]:
    return set(re.split(r"\s*[|;,#]\s*", re.sub(r"""[][{}'"]""", "", label)))


def _joins_others(label: str, counts: Mapping[str, int]) -> bool:
    """Tells whether every part of a label is a label too. One part may well be, as in "hot dog"."""
    betweens = r"\s+", r"\s*[+&/]\s*|\s+and\s+", "_"
    readings = [_listed(label), *(set(re.split(between, label)) for between in betweens)]
    return any(len(parts) > 1 and parts <= counts.keys() for parts in readings)


def find_impossible(examples: Mapping[tuple[str, str], int]) -> tuple[list[Doubt], list[str]]:
    """Judges whether a classifier could learn and be scored, given the examples of each split and label.

    Returns:
        Why it could not, and warnings where it hardly could.
    """
    by_split: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for (split, label), count in examples.items():
        by_split[split or TRAIN][label] += count
    counts = sum(by_split.values(), collections.Counter[str]())
    total = counts.total()
    alone = sum(count == 1 for count in counts.values())
    fractions = sum(count for label, count in counts.items() if _FRACTION.fullmatch(label))
    sizes = f"{total:,} examples have {len(counts):,} labels, like {_some(counts)}"
    odd = DoubtKind.ODD_CLASSES
    remedy = "Check which column or folder holds the label; --label-column names one."
    if fractions > total / 2 and len(counts) >= _MIN_EXAMPLES:
        finding = f"The labels look like measurements: {sizes}. Regraft predicts classes, not numbers."
        finding += " Sort them into ranges, or name another --label-column."
        return (of_kind(odd, finding), []) if total < 3 * len(counts) else ([], [finding])
    if total >= _MIN_EXAMPLES and alone >= 0.7 * total:
        advice = f" {ADVICE}" if any(re.search(r"[\s|;,]", label) for label in counts) else ""
        return of_kind(odd, f"Nearly every example is its own class: {sizes}. {remedy}{advice}"), []
    strangers = [
        f"The {split} data shares no class with the training data. It has {_some(by_split[split])}, and that "
        f"has {_some(by_split[TRAIN])}.\nSpell the labels alike. If they are numbers, --label-names FILE "
        "names them in both."
        for split in (VALIDATION, TEST)
        if by_split[split] and by_split[TRAIN] and not by_split[split].keys() & by_split[TRAIN].keys()
    ]
    if total >= _MIN_EXAMPLES and alone >= 0.25 * total:
        return of_kind(odd, *strangers), [f"{alone:,} classes have only one example: {sizes}. {remedy}"]
    return of_kind(odd, *strangers), []


def _some(labels: Iterable[str]) -> str:
    return join_first((f'"{label}"' for label in sorted(labels)), 3)
