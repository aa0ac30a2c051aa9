"""What the reader of each form of file returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

HINT = (
    "Regraft reads SQuAD's and MRQA's JSON, and JSON lines, CSV, .xlsx or Parquet with \"question\", "
    '"context" and "answers". To classify texts, give --text-column.'
)


@dataclass(frozen=True, slots=True)
class QuestionRow:
    """One question as a file holds it.

    Attributes:
        fields: Its values, under SQuAD's keys.
        cells: Its values under the file's own keys or columns, with those of the objects around it.
        place: Its line or row, in a table.
        problem: Why it is unusable, where the form shows that.
        is_blank: Its answer's cell is empty, which may mean that it has none or that nobody looked.
    """

    fields: dict[str, Any]
    cells: Mapping[str, Any]
    place: str = ""
    problem: str = ""
    is_blank: bool = False


@dataclass(frozen=True)
class Contents:
    about: str  # how the file was read, for the user
    records: Iterable[QuestionRow]  # one for each question, usable or not
    warnings: Callable[[], Sequence[str]] = list  # whole once the records are read


def odd_rows(odd: Iterable[tuple[int, str]]) -> Iterable[QuestionRow]:
    """Returns a row for each line that could not be read."""
    return (QuestionRow({}, {}, f"line {line}", problem) for line, problem in odd)
