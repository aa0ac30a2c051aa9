"""Finds labels that were probably meant to be one, or several, or that are no classes at all."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping

from regraft.data.label_sets import ADVICE
from regraft.data.splits import TEST, TRAIN, VALIDATION
from regraft.errors import join_first

_MAX_COMPARED = 2_000
# With fewer examples, a class for each proves nothing.
_MIN_EXAMPLES = 20
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?", re.IGNORECASE)
_NO_LABEL = ("unlabeled", "unlabelled", "nolabel")


def _normalised(label: str) -> str:
    text = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", label).casefold()).rstrip(".")
    # "7", "007" and "7.0" are what spreadsheets make of one number.
    number = re.fullmatch(r"0*(\d+?)(\.0+)?", label.strip())
    return number[1] if number else label if re.fullmatch(r"[-\d.]+", label) else text


def find_typos(counts: Mapping[str, int]) -> list[str]:
    """Returns warnings about similar labels, given each one's count. They all stay separate classes."""
    alike = collections.defaultdict(list)
    for label in sorted(counts):
        alike[_normalised(label)].append(label)

    def quoted(labels: list[str]) -> str:
        return join_first(f'"{label}" ({counts[label]:,})' for label in labels)

    warnings = [
        "These labels differ only in case, spacing, zeros or a full stop, and are separate classes: "
        f"{quoted(labels)}."
        for labels in alike.values()
        if len(labels) > 1
    ]
    if joined := _made_of_others(counts):
        warnings.append(f"These look like several labels, but each is one class: {quoted(joined)}. {ADVICE}")
    if len(counts) > 1 and (empty := [label for name in _NO_LABEL for label in alike.get(name, [])]):
        warnings.append(f"This looks like the lack of a label, but is a class: {quoted(empty)}.")
    words = [label for label in sorted(counts) if not re.search(r"\d", label) and len(label) < 100]
    for label in words if len(words) <= _MAX_COMPARED else []:
        common = [w for w in words if counts[w] >= 10 * counts[label] and w not in alike[_normalised(label)]]
        if near := difflib.get_close_matches(label, common, n=1, cutoff=0.8):
            warnings.append(f"The rare label {quoted([label])} may be a misspelling of {quoted(near)}.")
    return warnings


def _made_of_others(counts: Mapping[str, int]) -> list[str]:
    def is_joined(label: str) -> bool:
        listed = set(re.split(r"\s*[|;,]\s*", re.sub(r"""[][{}'"]""", "", label)))
        if len(listed) > 1 and listed & counts.keys():
            return True
        # These are common inside one label, as in "hot dog", so every part must be a label.
        return any(
            len(parts := set(re.split(between, label))) > 1 and parts <= counts.keys()
            for between in (r"\s+", r"\s*[+&/]\s*|\s+and\s+", "_")
        )

    # Tags may never occur alone, but then a few words make up many labels.
    words = {label: re.findall(r"[^\s|;,]+", label) for label in sorted(counts)}
    if len(counts) >= 2 * len({word for parts in words.values() for word in parts}):
        return [label for label, parts in words.items() if len(parts) > 1]
    return list(filter(is_joined, sorted(counts)))


def find_impossible(examples: Mapping[tuple[str, str], int]) -> tuple[list[str], list[str]]:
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
    remedy = "Check which column or folder holds the label; --label-column names one."
    if fractions > total / 2 and len(counts) >= _MIN_EXAMPLES:
        finding = f"The labels look like measurements: {sizes}. Regraft predicts classes, not numbers."
        finding += " Sort them into ranges, or name another --label-column."
        return ([finding], []) if total < 3 * len(counts) else ([], [finding])
    if total >= _MIN_EXAMPLES and alone >= 0.7 * total:
        advice = f" {ADVICE}" if any(re.search(r"[\s|;,]", label) for label in counts) else ""
        return [f"Nearly every example is its own class: {sizes}. {remedy}{advice}"], []
    strangers = [
        f"The {split} data shares no class with the training data. It has {_some(by_split[split])}, and that "
        f"has {_some(by_split[TRAIN])}.\nSpell the labels alike. If they are numbers, --label-names FILE "
        "names them in both."
        for split in (VALIDATION, TEST)
        if by_split[split] and by_split[TRAIN] and not by_split[split].keys() & by_split[TRAIN].keys()
    ]
    if total >= _MIN_EXAMPLES and alone >= 0.25 * total:
        return strangers, [f"{alone:,} classes have only one example: {sizes}. {remedy}"]
    return strangers, []


def _some(labels: Iterable[str]) -> str:
    return join_first((f'"{label}"' for label in sorted(labels)), 3)
