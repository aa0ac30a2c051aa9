"""Finds a label that is spread over columns of 0 and 1, one for each class."""

import functools
from collections.abc import Sequence

from regraft.data.tables.header import LABEL_HEADERS, cell
from regraft.data.tables.table import key

_WORDS = {"": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0, "x": 1.0}


@functools.lru_cache(maxsize=256)
def flag(text: str) -> bool | None:
    """Reads 0 or 1, also with an exponent or a decimal comma, or as TRUE, yes or x. -1 is 0."""
    try:
        number = _WORDS[text.lower()] if text.lower() in _WORDS else float(text.replace(",", "."))
    except ValueError:
        return None
    return {-1.0: False, 0.0: False, 1.0: True}.get(number)


def marked(cells: list[str], columns: Sequence[int]) -> list[int]:
    """Returns the columns in which a row has a 1, or none if one of them holds neither 0 nor 1."""
    flags = [flag(cell(cells, index)) for index in columns]
    return [] if None in flags else [index for index, flag in zip(columns, flags, strict=True) if flag]


def flags_among(
    header: list[str], sample: Sequence[list[str]], among: Sequence[int], unnamed: bool = False
) -> tuple[int, ...]:
    """Returns the columns that hold 0 and 1. They need a name, unless `unnamed`."""

    def is_flag(index: int) -> bool:
        filled = [text for cells in sample if (text := cell(cells, index))]
        return sum(flag(text) is None for text in filled) <= 0.05 * len(filled)

    return tuple(index for index in among if (unnamed or cell(header, index)) and is_flag(index))


def find(header: list[str], sample: list[list[str]], among: Sequence[int]) -> tuple[int, ...]:
    """Returns the columns of the classes, if most rows have exactly one 1 in them."""
    named = [index for index in among if cell(header, index)]
    flags = flags_among(header, sample, among)
    single = sum(len(marked(cells, flags)) == 1 for cells in sample)
    usual = {index for index in named if key(header[index]) in LABEL_HEADERS}
    if usual:  # a label column, unless it is plainly a class that happens to be called "tag"
        is_one_hot = usual <= set(flags) and len(flags) > 2 and single == len(sample)
    else:
        # Beside other columns, flags may be notes about a label there, so it takes more to be sure.
        is_one_hot = len(flags) > 1 and single > (0.5 if len(named) == len(flags) else 0.9) * len(sample)
    return flags if is_one_hot else ()
