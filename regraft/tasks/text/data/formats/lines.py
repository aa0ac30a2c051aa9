"""Reads the forms in which each line is one text, and quotes and commas mean nothing."""

import collections
import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from regraft.data.label_sets import SEVERAL
from regraft.data.listing import MAX_PACKED_ROWS
from regraft.data.tables import Table, prose
from regraft.data.tables.table import clean
from regraft.data.tables.text_file import TextFile
from regraft.errors import RegraftError
from regraft.tasks.text.data.formats.base import HEADER, Asked, Start
from regraft.tasks.text.data.headers import HEADER_CELL, is_prose

_NEARLY_ALL = 0.95
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# Where texts of one template all begin with these, that makes them no labels.
_OPENERS = re.compile(r"(?i)an?|the|my|y?our|i|we|you|it|this|that|wh(at|y|o|en|ere)|how|can|is|do|please")
_LAST_CELL = re.compile(r"([^\w\s'\u2019-]) ?([\w-]+)$")
_ORDINARY_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]+)?[,.!?]?")


def _read(asked: Asked, cells_of: Callable[[str], list[str]]) -> Table:
    def cleaned(line: str) -> list[str]:
        return list(map(clean, cells_of(clean(line))))

    return replace(prose.by_lines(asked.text, "a text on each line", cleaned, MAX_PACKED_ROWS), header=HEADER)


def read_plain(asked: Asked) -> Table:
    """Reads texts that have no label, or that of their file."""
    table = _read(asked, lambda line: [line, asked.file.label] if line and asked.file.label else [line])
    return table if asked.file.label else replace(table, header=HEADER[:1])


def separator_before_labels(lines: Sequence[str]) -> str:
    """Returns the sign after which nearly every line ends in one of a few words, or ""."""
    endings = [found.groups() for line in lines if (found := _LAST_CELL.search(line[-100:]))]
    signs = collections.Counter(sign for sign, _ in endings).most_common(1)
    is_usual = signs and signs[0][1] > _NEARLY_ALL * len(lines) and 2 * len(set(endings)) <= len(lines)
    return signs[0][0] if is_usual else ""


def is_fasttext(start: Start) -> bool:
    return 2 * sum(bool(_FASTTEXT_LABEL.search(line)) for line in start.lines) > len(start.lines)


def read_fasttext(asked: Asked) -> Table:
    def cells_of(line: str) -> list[str]:
        labels = dict.fromkeys(label.removesuffix(",") for label in _FASTTEXT_LABEL.findall(line))
        return [_FASTTEXT_LABEL.sub("", line).removeprefix(", "), SEVERAL.join(labels)]

    return _read(asked, cells_of)


def has_label_first(start: Start, known: Collection[str] = ()) -> bool:
    """Tells whether each line begins with one of a few words that open no sentence, or with a known label."""
    rows = [line.split(None, 1) for line in start.lines]
    firsts = collections.Counter(row[0] for row in rows)
    if any("\t" in line for line in start.lines) or 2 * sum(is_prose(row[-1]) for row in rows) <= len(rows):
        return False
    signed = sum(count for word, count in firsts.items() if re.search(r'[,;|"(]', word))
    has_header = any(map(HEADER_CELL.search, re.split(r"[,;|]", start.lines[0])))
    if signed > (1 - _NEARLY_ALL) * len(rows) or has_header or separator_before_labels(start.lines):
        return False
    if known and sum(firsts[label] for label in known) <= 0.5 * len(rows):
        return False
    ordinary = [word for word in firsts if _ORDINARY_WORD.fullmatch(word) and not word.isupper()]
    opening = sum(row[0] in ordinary and row[0].istitle() and row[-1][0].islower() for row in rows)
    recurring = [count for count in firsts.values() if count > 2]
    recur = sum(recurring) > _NEARLY_ALL * len(rows) and len(recurring) > 1
    openers = sum(firsts[word] for word in ordinary if _OPENERS.fullmatch(word))
    return (recur or bool(known)) and 2 * opening < len(rows) and openers <= (1 - _NEARLY_ALL) * len(rows)


def read_label_first(asked: Asked) -> Table:
    """Where hardly any label could open a sentence, a line that opens like one has none."""

    def opens_sentence(line: str) -> bool:
        word = "".join(line.split(None, 1)[:1])
        return bool(_ORDINARY_WORD.fullmatch(word) and (word.istitle() or _OPENERS.fullmatch(word)))

    lines = Start(asked.text.start).lines
    are_odd = sum(map(opens_sentence, lines)) <= (1 - _NEARLY_ALL) * len(lines)

    def cells_of(line: str) -> list[str]:
        return [line, ""] if are_odd and opens_sentence(line) else [*line.split(None, 1), "", ""][1::-1]

    return _read(asked, cells_of)


def read_parallel(asked: Asked) -> Table:
    """Reads a file of texts beside one that has the label of each line."""
    if not (asked.labelled and asked.file.listed_in):
        return read_plain(asked)
    name = asked.file.listed_in
    labels = TextFile(f"{asked.folder}/{name}", name, asked.options.encoding)
    counts = [_last_filled_line(file) for file in (asked.text, labels)]
    if counts[0] != counts[1]:
        raise RegraftError(
            f"{asked.name} has {counts[0]:,} lines and {name} has {counts[1]:,}, so they cannot be paired.\n"
            "Give each text one line, and its label the same line."
        )
    lines = itertools.chain(labels.lines(), itertools.repeat(""))
    return _read(asked, lambda line: [line, "" if labels.problem_in(label := next(lines)) else label])


def _last_filled_line(file: TextFile) -> int:
    return max((number for number, line in enumerate(file.lines(), start=1) if clean(line)), default=0)
