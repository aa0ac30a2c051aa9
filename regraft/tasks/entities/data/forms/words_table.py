"""Reads a table with a row for each word, which has its tag and names its sentence."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from regraft.data.tables.header import cell
from regraft.data.tables.table import Line, clean, key
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.forms.base import Entry

# The names of the columns of the sentence, the word and the tag.
_HEADERS = (
    ("sentence", "sentenceid", "sentenceidx", "sentid"),
    ("word", "words", "token"),
    ("nertag", "ner", "tag", "labels", "label"),
)


def columns_in(header: Sequence[str]) -> list[int]:
    """Returns the three columns, or none if this is another kind of table."""
    names = list(map(key, header))
    found = [[names.index(name) for name in usual if name in names] for usual in _HEADERS]
    return [columns[0] for columns in found] if all(found) and "text" not in names else []


def sentences(rows: Iterable[Line], columns: Sequence[int], labelled: bool) -> Iterator[Entry]:
    """A row that names no sentence belongs to the one above."""
    named = ""

    def sentence_of(row: Line) -> str:
        nonlocal named
        named = row[1][0] or named
        return named

    chosen = ((line, [clean(cell(cells, column)) for column in columns]) for line, cells in rows)
    for _, group in itertools.groupby(chosen, sentence_of):
        lines, cells = zip(*group, strict=True)
        _, words, given = zip(*cells, strict=True)
        if labelled and not all(given):
            yield Entry(lines[0], problem=f"line {lines[given.index('')]} has no tag")
        else:
            yield Entry(lines[0], *tags.joined(words, given if labelled else ()))
