"""Reads a table with a row for each word, which has its tag and names its sentence."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from regraft.data.tables.header import cell
from regraft.data.tables.table import Line, clean, key
from regraft.errors import RegraftError, join_first
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.forms.base import TOO_MANY_CELLS, Asked, Entry

# The names of the columns of the sentence, the word and the tag.
_HEADERS = (
    ("sentence", "sentenceid", "sentenceidx", "sentid"),
    ("word", "words", "token"),
    ("nertag", "ner", "tag", "labels", "label"),
)


def columns_in(header: Sequence[str], asked: Asked | None = None) -> list[int]:
    """Returns the three columns, or none if this is another kind of table."""
    names = list(map(key, header))
    found = [[names.index(name) for name in usual if name in names] for usual in _HEADERS]
    if not (found[0] and found[1]) or "text" in names:
        return []
    for place, setting in ((1, "text_column"), (2, "tag_column")):
        if asked and (named := getattr(asked.options.as_trained([setting], header), setting)):
            if key(named) not in names:
                raise RegraftError(f'{asked.name} has no column "{named}". It has {join_first(header, 20)}.')
            found[place] = [names.index(key(named))]
    return [columns[0] for columns in found] if all(found) and found[0][0] != found[1][0] else []


def sentences(
    rows: Iterable[Line], header: Sequence[str], columns: Sequence[int], labelled: bool
) -> Iterator[Entry]:
    """A row that names no sentence belongs to the one above. The first row gives the other values."""
    named = ""

    def sentence_of(row: Line) -> str:
        nonlocal named
        named = clean(cell(row[1], columns[0])) or named
        return named

    for _, group in itertools.groupby(rows, sentence_of):
        lines, cells = zip(*group, strict=True)
        words, given = ([clean(cell(row, column)) for row in cells] for column in columns[1:])
        fields = {name: clean(cell(cells[0], n)) for n, name in enumerate(header) if n not in columns}
        overlong = [any(map(clean, row[len(header) :])) for row in cells]
        if any(overlong):
            yield Entry(lines[0], problem=f"line {lines[overlong.index(True)]} {TOO_MANY_CELLS}")
        elif labelled and not all(given):
            yield Entry(lines[0], problem=f"line {lines[given.index('')]} has no tag")
        else:
            yield Entry(lines[0], *tags.joined(words, given if labelled else ()), fields=fields)
