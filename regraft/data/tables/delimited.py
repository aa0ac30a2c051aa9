"""Reads text with a separator between cells, and detects the separator."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from regraft.data.tables.table import MAX_ROWS, Rows, Table, clean, too_many_rows
from regraft.data.tables.text_file import TextFile
from regraft.errors import RegraftError
from regraft.spool import Spool

# In the order that settles a tie: a comma is the likeliest to be part of a cell.
_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
_SAMPLE_LINES = 200
_MAX_LINE = 100_000
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\s]*\n', re.IGNORECASE)
# A CSV opened under another locale and saved again: each whole line has become one quoted cell.
_WRAPPED = re.compile(r'"((?:[^"]|"")*+)";*\n')
_SPLIT = re.compile(r"(?i)train(ing)?|val(id|idation)?|test")
_QUOTED = re.compile(r"""="(.*)"|'(.+)'""")  # the first is how Excel is made to keep leading zeros


def read(file: TextFile, separator: str | None, key_cell: re.Pattern[str]) -> Table:
    lines = Spool(_lines(file))
    separator = {name: char for char, name in _NAMES.items()}.get(separator or "", separator)
    if lines and (hint := _SEP_LINE.fullmatch(lines[0])):
        separator = separator or hint[1]
        lines = Spool(itertools.chain(["\n"], lines[1:]))
    with_commas = [line for line in _sample(lines) if "," in line]
    if with_commas and all(map(_WRAPPED.fullmatch, with_commas)):
        lines = Spool(m[1].replace('""', '"') + "\n" if (m := _WRAPPED.fullmatch(x)) else x for x in lines)
    sample = _sample(lines)
    separator = separator or max(_NAMES, key=lambda char: _score(sample, char, key_cell))
    rows = _parse_spaced(lines, key_cell) if separator == " " else _parse_csv(lines, separator, file.name)
    name = f"{_NAMES[separator]}s" if separator in _NAMES else repr(separator)
    return Table(Spool(row for row in rows if any(row[1])), f"{file.decoded.encoding}, separated by {name}")


def _lines(file: TextFile) -> Iterator[str]:
    if next(itertools.islice(file.lines(), MAX_ROWS + 100, None), None):
        raise too_many_rows(file.name)
    for number, line in enumerate(file.lines(), start=1):
        if problem := file.problem_in(line):
            raise RegraftError(f"{file.name}, line {number} {problem}.")
        if len(text := line.rstrip("\r\n")) > _MAX_LINE:
            raise RegraftError(
                f"{file.name}, line {number} is over the limit of {_MAX_LINE:,} characters.\n"
                "Check that this is a list with one example on each line."
            )
        yield text + "\n"


def _sample(lines: Sequence[str]) -> list[str]:
    return list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES))


def _score(sample: list[str], separator: str, key_cell: re.Pattern[str]) -> tuple[int, float]:
    if separator == " ":
        rows = [cells for _, cells in _parse_spaced(sample, key_cell)]
    else:
        rows = [_cells(next(csv.reader([x], delimiter=separator, skipinitialspace=True))) for x in sample]
    split = [cells for cells in rows if len(cells) > 1]
    keyed = sum(any(key_cell.search(cell) for cell in cells) for cells in split)
    # Spaces are in labels and titles too, so they win only by a wide margin.
    return (keyed // 2, len(split) / 2) if separator == " " else (keyed, len(split))


def _cells(raw: Iterable[str]) -> list[str]:
    cells = map(clean, raw)
    return [(match[1] or match[2] or "") if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _parse_csv(lines: Sequence[str], separator: str, display_name: str) -> Iterator[tuple[int, list[str]]]:
    parse = functools.partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader = parse(lines)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # Read again strictly: a stray quote would swallow the rows after it silently.
                list(parse(lines[done : reader.line_num], strict=True))
            yield done + 1, _cells(cells)
            done = reader.line_num
    except csv.Error:
        raise RegraftError(
            f"{display_name}, line {done + 1}: a quote is opened and not closed. Close it, or remove it."
        ) from None


def _is_regular(words: list[str], index: int) -> bool:
    """A split or a number before the file name, or after the label, is a cell of its own."""
    before = words[:index]
    after = words[index + 1 :]
    numbers = sum(word.replace(".", "", 1).isdecimal() for word in after)
    leads = len(before) == 1 and (before[0].isdecimal() or _SPLIT.fullmatch(before[0]))
    return bool(leads or numbers > 1 or (len(after) == 2 and _SPLIT.fullmatch(after[1]) and not before))


def _parse_spaced(lines: Sequence[str], key_cell: re.Pattern[str]) -> Rows:
    """File names and labels can both hold spaces, so without a header a line is cut at its file name."""
    quoted = (_cells(re.findall(r'"[^"]*"|\S+', line)) for line in lines)
    words = Spool([word[1:-1] if re.fullmatch(r'".*"', word) else word for word in line] for line in quoted)
    ends = Spool(next((i for i, word in enumerate(line) if key_cell.search(word)), None) for line in words)
    filled = Spool((line, end) for line, end in zip(words, ends, strict=True) if line)
    shapes = {(len(line), end) for line, end in filled if end is not None}
    # A regular table with a header, or with the file name last, keeps its columns.
    if len(shapes) == 1:
        ((width, end),) = shapes
        headed = any(other is None and len(line) == width for line, other in filled[:10])
        if headed or (end == width - 1):
            return Spool(enumerate(words, start=1))
    ragged = not shapes and len({len(line) for line, _ in filled[1:]}) > 1  # ids, and labels with spaces
    rows = Spool[tuple[int, list[str]]]()
    for number, (text, line, index) in enumerate(zip(lines, words, ends, strict=True), start=1):
        if ragged and '"' not in text:
            rows.append((number, _cells(text.split(None, 1))))
        elif index is None or '"' in text or _is_regular(line, index):
            rows.append((number, line))
        elif index == len(line) - 1:
            rows.append((number, _cells(text.split(None, 1))))
        else:
            label = text.split(None, index + 1)[-1]
            rows.append((number, _cells([text[: len(text) - len(label)], label])))
    return rows
