"""Text with a separator between cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from regraft.data.tables.table import Rows, Table, clean, lines
from regraft.errors import RegraftError

# In the order that settles a tie: a comma is the likeliest to be part of a cell.
_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
_SAMPLE_LINES = 200
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[,;\s]*\n', re.IGNORECASE)
# A CSV opened under another locale and saved again: each whole line has become one quoted cell.
_WRAPPED = re.compile(r'"((?:[^"]|"")*+)";*\n')
_SPLIT = re.compile(r"(?i)train(ing)?|val(id|idation)?|test")
_QUOTED = re.compile(r"""="(.*)"|'(.+)'""")  # the first is how Excel is made to keep leading zeros


def read(text: str, shown: str, encoding: str, separator: str | None, key_cell: re.Pattern[str]) -> Table:
    every = list(lines(text, shown))
    separator = {name: mark for mark, name in _NAMES.items()}.get(separator or "", separator)
    if every and (hint := _EXCELS_HINT.fullmatch(every[0])):
        separator, every[0] = separator or hint[1], "\n"
    with_commas = [line for line in _sample(every) if "," in line]
    if with_commas and all(map(_WRAPPED.fullmatch, with_commas)):
        every = [
            f[1].replace('""', '"') + "\n" if (f := _WRAPPED.fullmatch(line)) else line for line in every
        ]
    sample = _sample(every)
    mark = separator or max(_NAMES, key=lambda mark: _fit(sample, mark, key_cell))
    rows = _spaced(every, key_cell) if mark == " " else _separated(every, mark, shown)
    name = f"{_NAMES[mark]}s" if mark in _NAMES else repr(mark)
    return Table(
        [(number, cells) for number, cells in rows if any(cells)], f"{encoding}, separated by {name}"
    )


def _sample(every: list[str]) -> list[str]:
    return list(itertools.islice(filter(str.strip, every), _SAMPLE_LINES))


def _fit(sample: list[str], mark: str, key_cell: re.Pattern[str]) -> tuple[int, float]:
    if mark == " ":
        rows = [cells for _, cells in _spaced(sample, key_cell)]
    else:
        rows = [_cells(next(csv.reader([line], delimiter=mark, skipinitialspace=True))) for line in sample]
    split = [cells for cells in rows if len(cells) > 1]
    keyed = sum(any(key_cell.search(cell) for cell in cells) for cells in split)
    # Spaces are in labels and titles too, so they win only by a wide margin.
    return (keyed // 2, len(split) / 2) if mark == " " else (keyed, len(split))


def _cells(raw: Iterable[str]) -> list[str]:
    cells = map(clean, raw)
    return [(found[1] or found[2] or "") if (found := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _separated(every: list[str], mark: str, shown: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(every, delimiter=mark, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # Read again strictly: a stray quote would swallow the rows after it without a word.
                list(
                    csv.reader(
                        every[done : reader.line_num], delimiter=mark, skipinitialspace=True, strict=True
                    )
                )
            yield done + 1, _cells(cells)
            done = reader.line_num
    except csv.Error:
        raise RegraftError(
            f"{shown}, line {done + 1}: a quote is opened and not closed. Close it, or remove it."
        ) from None


def _is_regular(words: list[str], place: int) -> bool:
    """A split or a number before the file name, or after the label, is a cell of its own."""
    before, after = words[:place], words[place + 1 :]
    numbers = sum(word.replace(".", "", 1).isdecimal() for word in after)
    leads = len(before) == 1 and (before[0].isdecimal() or _SPLIT.fullmatch(before[0]))
    return bool(leads or numbers > 1 or (len(after) == 2 and _SPLIT.fullmatch(after[1]) and not before))


def _spaced(every: list[str], key_cell: re.Pattern[str]) -> Rows:
    """File names and labels can both hold spaces, so without a header a line is cut at its file name."""
    words = [_cells(re.findall(r'"[^"]*"|\S+', line)) for line in every]
    words = [[word[1:-1] if re.fullmatch(r'".*"', word) else word for word in line] for line in words]
    ends = [next((i for i, word in enumerate(line) if key_cell.search(word)), None) for line in words]
    filled = [(line, end) for line, end in zip(words, ends, strict=True) if line]
    shapes = {(len(line), end) for line, end in filled if end is not None}
    # A regular table with a header, or with the file name last, keeps its columns.
    if len(shapes) == 1:
        ((width, end),) = shapes
        headed = any(other is None and len(line) == width for line, other in filled[:10])
        if headed or (end == width - 1):
            return list(enumerate(words, start=1))
    ragged = not shapes and len({len(line) for line, _ in filled[1:]}) > 1  # ids, and labels with spaces
    rows = []
    for number, (text, line, place) in enumerate(zip(every, words, ends, strict=True), start=1):
        if ragged and '"' not in text:
            rows.append((number, _cells(text.split(None, 1))))
        elif place is None or '"' in text or _is_regular(line, place):
            rows.append((number, line))
        elif place == len(line) - 1:
            rows.append((number, _cells(text.split(None, 1))))
        else:
            label = text.split(None, place + 1)[-1]
            rows.append((number, _cells([text[: len(text) - len(label)], label])))
    return rows
