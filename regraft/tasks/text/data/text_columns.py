"""Chooses the columns that a model reads, and asks where one alone would be half of the input."""

import itertools
import re
import shlex

from regraft.data.tables.columns import Columns
from regraft.data.tables.header import cell, first_rows
from regraft.data.tables.table import HINT_COLUMN, key
from regraft.errors import RegraftError, join_first
from regraft.tasks.text.data.headers import (
    SURE_HEADERS,
    TEXT_HEADERS,
    TEXT_LABEL_HEADERS,
    Sample,
    is_prose,
    prose_columns,
)
from regraft.tasks.text.settings import TextSettings

# A column with a name of the first kind, beside one of the second, is the first text of a pair.
_ASKING = re.compile(r"question|query|claim|premise|prompt|anchor")
_ANSWERING = re.compile(r"sentence|passage|answer|context|doc|evidence|hypothesis|response|paragraph|text")
# What tells two otherwise equal names apart.
_SIDE = re.compile(r"(?:[12ab]|one|two|left|right|pair)$|^(?:first|second|left|right)")


def chosen(header: list[str], sample: Sample, subject: str, options: TextSettings) -> list[str]:
    """Returns the names or numbers of the columns that are the input."""
    if given := options.text_column:
        return [given] if key(given) in map(key, header) else [name.strip() for name in given.split(",")]
    names = list(map(key, header))
    prose = prose_columns(header, sample)
    if pair := _named_pair(header, sample) or (prose if options.text_pair and len(prose) == 2 else ()):
        if options.text_pair is None:
            raise _asking(header, list(pair), subject, "looks like pairs of texts")
        return [str(index + 1) for index in pair]
    filled = [name for n, name in enumerate(names) if any(cell(cells, n) for cells in sample)]
    usual = [names.index(name) for name in TEXT_HEADERS if name in filled]
    sure = [n for n in usual if n in prose or names[n] in SURE_HEADERS]
    if candidates := sure or (prose if len(prose) == 1 else usual):
        return [str(candidates[0] + 1)]
    if prose:
        raise _asking(header, prose, subject, "has several columns of text")
    width = max([len(header), *map(len, sample)])
    others = [n for n in range(width) if key(cell(header, n)) not in TEXT_LABEL_HEADERS]
    if len(others) == 1:
        return [str(others[0] + 1)]
    choices = join_first((cell(header, n) or str(n + 1) for n in range(width)), 20)
    raise RegraftError(f"{subject} has no obvious column of text.\nGive --text-column one of: {choices}.")


def refuse_other_places(sample: Sample, name: str, trained: str) -> None:
    """Raises if a table without a header has prose in other columns than those that the model read."""
    read = {int(number) - 1 for number in trained.split(",")}
    wordy = set(_wordy([], sample))
    if read - wordy and wordy - read:
        found = ",".join(str(index + 1) for index in sorted(wordy))
        raise RegraftError(
            f"{name} has no header, and has its texts in other columns than the model's {trained}.\n"
            f"Name them, like --text-column {found}."
        )


def _wordy(header: list[str], sample: Sample) -> list[int]:
    """Returns the columns of prose, even if it repeats or is often missing."""

    def holds_prose(index: int) -> bool:
        values = [text for cells in sample if (text := cell(cells, index))]
        return len(set(values)) > 1 and 3 * sum(map(is_prose, values)) > len(values)

    columns = range(max([len(header), *map(len, sample)]))
    return [n for n in columns if key(cell(header, n)) not in TEXT_LABEL_HEADERS and holds_prose(n)]


def _named_pair(header: list[str], sample: Sample) -> tuple[int, ...]:
    names = {n: key(cell(header, n).rpartition(".")[2]) for n in _wordy(header, sample)}
    for (first, one), (second, other) in itertools.permutations(names.items(), 2):
        are_sides = first < second and one != other and _SIDE.sub("", one) == _SIDE.sub("", other)
        if are_sides or (_ASKING.match(one) and _ANSWERING.match(other)):
            return first, second
    return ()


def _asking(header: list[str], columns: list[int], subject: str, finding: str) -> RegraftError:
    names = [cell(header, n) or str(n + 1) for n in columns]
    quoted = join_first((f'"{name}"' for name in names), 20)
    both = f"--text-column {shlex.quote(','.join(names[:2]))}"
    return RegraftError(
        f"{subject} {finding}: {quoted}.\nFor a pair, give {both} --text-pair. For the parts of one "
        f"document, give {both}. To read only one, give --text-column one of: {join_first(names, 20)}."
    )


def unread_warnings(columns: Columns, subject: str, options: TextSettings) -> list[str]:
    """Names the prose that is not read. Raises if the labels plainly depend on it."""
    if options.text_column or HINT_COLUMN in columns.header:
        return []
    sample = first_rows(columns.rows)
    unread = [n for n in _wordy(columns.header, sample) if n in columns.spare]
    if not unread:
        return []

    def conflicts(*indices: int) -> int:
        inputs = [tuple(cell(cells, n) for n in indices) for cells in sample]
        return len(set(zip(inputs, map(columns.label_of, sample), strict=True))) - len(set(inputs))

    alone = conflicts(*columns.inputs)
    for other in unread:
        if alone > max(2, 0.05 * len(sample)) and 5 * conflicts(*columns.inputs, other) < alone:
            raise _asking(
                columns.header, sorted([columns.input, other]), subject, "looks like pairs of texts"
            )
    quoted = join_first(f'"{columns.name_of(n)}"' for n in unread)
    every = shlex.quote(",".join(map(columns.name_of, sorted([*columns.inputs, *unread]))))
    read = shlex.quote(",".join(map(columns.name_of, columns.inputs)))
    return [
        f"{subject} has more text than is read, in {quoted}. To read it too, give --text-column {every}; "
        f"if it is no part of the input, --text-column {read}."
    ]
