"""Counts rows where they are read, so that one lost or doubled later on is noticed."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from regraft.errors import RegraftError, plural

T = TypeVar("T")


class RowCountError(RegraftError):
    """The rows that came out of a stage are not those that went in."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"{finding}\nIf the data or the scratch files changed during the run, run again. "
            "If not, this is a fault in Regraft: please report it."
        )


def refuse_difference(what: str, expected: int, actual: int, stage: str, noun: str = "row") -> None:
    """Raises unless `what` still has the expected number of rows after a stage, like "reading"."""
    if actual != expected:
        fate = "lost" if actual < expected else "too many"
        raise RowCountError(
            f"{what}: {plural(expected, noun)} counted, but {actual:,} after {stage} "
            f"({abs(actual - expected):,} {fate})."
        )


class Tally:
    """The number of rows in each file that holds many, which only reading the file tells."""

    def __init__(self) -> None:
        self.by_file: dict[str, int] = {}

    def counting(self, file: str, rows: Iterable[T]) -> Iterator[T]:
        """Passes on a file's raw rows. Their number is noted only once the file has been read to its end."""
        count = 0
        for row in rows:
            count += 1
            yield row
        self.by_file[file] = count
