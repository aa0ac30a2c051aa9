"""Finds labels that were probably meant to be one."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Mapping

from regraft.errors import join_first

_MAX_COMPARED = 2_000


def _normalised(label: str) -> str:
    text = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", label).casefold())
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
        f"These labels differ only in case, spacing or zeros, and are separate classes: {quoted(labels)}."
        for labels in alike.values()
        if len(labels) > 1
    ]
    joined = [
        label
        for label in sorted(counts)
        if len(parts := set(re.split(r"\s*[|;,]\s*", re.sub(r"[][']", "", label)))) > 1
        and parts & counts.keys()
    ]
    if joined:
        warnings.append(f"These look like several labels, but each is one class: {quoted(joined)}.")
    words = [label for label in sorted(counts) if not re.search(r"\d", label) and len(label) < 100]
    for label in words if len(words) <= _MAX_COMPARED else []:
        common = [w for w in words if counts[w] >= 10 * counts[label] and w not in alike[_normalised(label)]]
        if near := difflib.get_close_matches(label, common, n=1, cutoff=0.8):
            warnings.append(f"The rare label {quoted([label])} may be a misspelling of {quoted(near)}.")
    return warnings
