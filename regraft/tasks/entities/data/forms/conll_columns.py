"""Finds which columns of a file in CoNLL's form hold its words and its tags."""

import collections
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from regraft.data.tables.header import cell
from regraft.data.tables.table import clean
from regraft.errors import RegraftError, join_first
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.forms.base import Asked

NEW_DOCUMENT = "-DOCSTART-"
_SAMPLED_LINES = 20_000
_NEARLY_ALL = 0.9
_PHRASES = {"NP", "VP"}
_MOST_BARE_TYPES = 100
_LANGUAGE = re.compile(r"[a-z-]+:")

Rows = Sequence[list[str]]


class Columns(NamedTuple):
    word: int
    tag: int
    width: int  # of most lines
    is_bare: bool  # whether the tags are types without prefixes
    language: str  # what begins every word, as "en:" does in WikiANN

    def has_tag(self, cells: list[str]) -> bool:
        tag = cell(cells, self.tag)
        return len(cells) > self.word and (tags.is_plain(tag) or bool(self.is_bare and tag))

    def is_comment(self, cells: list[str]) -> bool:
        """Tells a comment from a hashtag."""
        return cells[0].startswith("#") and not (len(cells) == self.width and self.has_tag(cells))


def cells_of(line: str) -> list[str]:
    line = line.rstrip(" \t\r\n")
    return (
        [text.strip(" ") for text in line.split("\t")]
        if "\t" in line
        else list(filter(None, line.split(" ")))
    )


def _sample(lines: Iterable[str]) -> Rows:
    rows = map(cells_of, itertools.islice(lines, _SAMPLED_LINES))
    return [cells for cells in rows if cells and not cells[0].startswith(("#", NEW_DOCUMENT))]


def _usual_width(rows: Rows) -> tuple[int, int]:
    """Returns the commonest number of cells, and how many rows have it."""
    return collections.Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)


def _of_tags(rows: Rows) -> list[int]:
    """Returns the columns that hold tags, apart from those of phrases."""

    def holds_tags(values: list[str]) -> bool:
        outside = values.count(tags.OUTSIDE)
        plain = sum(map(tags.is_plain, values))
        is_bare = 2 * outside > len(rows) and len(set(values)) <= _MOST_BARE_TYPES
        return (is_bare or plain > _NEARLY_ALL * len(rows)) and not set(
            tags.types_in(set(values))
        ) >= _PHRASES

    columns = [n for n in range(_usual_width(rows)[0]) if holds_tags([cell(cells, n) for cells in rows])]
    used = [n for n in columns if any(cell(cells, n) not in ("", tags.OUTSIDE) for cells in rows)]
    return used or columns[-1:]


def _of_words(rows: Rows, taken: Sequence[int]) -> int | None:
    """Returns the first other column whose values change from line to line, and are no numbers or phrases."""

    def holds_words(values: list[str]) -> bool:
        changes = sum(one != other for one, other in itertools.pairwise(["", *values]))
        return 2 * changes > len(rows) and sum(v.isdecimal() or " " in v for v in values) < len(rows) / 2

    others = (n for n in range(_usual_width(rows)[0]) if n not in taken)
    return next((n for n in others if holds_words([cell(cells, n) for cells in rows])), None)


def matches(start: str) -> bool:
    rows = _sample(start.splitlines())
    has_sentences = not all(map(clean, start.strip().splitlines())) or "\tB-" in start or " B-" in start
    if not has_sentences or _usual_width(rows)[1] <= _NEARLY_ALL * len(rows):
        return False
    return bool(columns := _of_tags(rows)) and _of_words(rows, columns) is not None


def find(lines: Iterable[str], asked: Asked) -> Columns:
    rows = _sample(lines)
    width, _ = _usual_width(rows)
    found = _of_tags(rows)
    options = asked.options.as_trained(["tag_column"], [str(index + 1) for index in found])

    def named(role: str, number: str) -> int:
        if not (number.isdecimal() and 1 <= int(number) <= width):
            raise RegraftError(
                f'{asked.name} has no column "{number}". Give --{role}-column a number up to {width}.'
            )
        return int(number) - 1

    if options.tag_column:
        tag = named("tag", options.tag_column)
    elif len(found) == 1 or (found and not asked.labelled):
        tag = found[0]
    else:
        choices = join_first(str(index + 1) for index in found)
        finding = f"tags in the columns {choices}" if found else "no column of tags like B-PER and O"
        raise RegraftError(f"{asked.name} has {finding}. Give the number of the right one to --tag-column.")
    word = named("text", options.text_column) if options.text_column else _of_words(rows, [*found, tag])
    if word is None:
        raise RegraftError(f"{asked.name} has no obvious column of words. Give its number to --text-column.")
    entities = [value for cells in rows if (value := cell(cells, tag)) != tags.OUTSIDE]
    is_bare = 2 * sum(map(tags.is_plain, entities)) < len(entities)
    language = _LANGUAGE.match(cell(rows[0], word)) if rows else None
    is_shared = language and all(cell(cells, word).startswith(language[0]) for cells in rows)
    return Columns(word, tag, width, is_bare, language[0] if language and is_shared else "")
