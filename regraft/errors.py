"""The errors that users are meant to read, and how they are worded."""

import contextlib
import errno
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator


class RegraftError(Exception):
    """Bad input or a failed step. The message says what is wrong and what to do."""

    def __reduce__(self) -> tuple[object, ...]:
        # From a worker it arrives pickled, and a subclass's __init__ would word the message again.
        return _rebuilt, (type(self), self.args)


def _rebuilt(kind: type[RegraftError], arguments: tuple[object, ...]) -> RegraftError:
    return Exception.__new__(kind, *arguments)


class DamagedError(RegraftError):
    """A stored file is itself missing or broken. Trying again, or elsewhere, would not help."""


class BadInputError(RegraftError):
    """One input cannot be used. The message is the reason alone; the caller knows which input it was."""


class Problems:
    """Collects independent errors, so that the user hears of all of them at once."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextlib.contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except RegraftError as error:
            self.messages.append(str(error))

    def raise_any(self) -> None:
        if self.messages:
            raise RegraftError("\n".join(dict.fromkeys(self.messages)))


def join_first(items: Iterable[str], limit: int = 5) -> str:
    """Joins the first few items for a message and counts the rest."""
    items = iter(items)
    first = ", ".join(itertools.islice(items, limit))
    rest = sum(1 for _ in items)
    return f"{first} and {rest:,} more" if rest else first


def plural(count: int, noun: str) -> str:
    """Formats a count with its noun, like "1 shard" or "1,200 shards"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@contextlib.contextmanager
def naming_full_disk(folder: str) -> Iterator[None]:
    """Has a lack of space name this local folder, unless it is the temporary one that has less."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC and not error.filename:
            error.filename = min(folder, tempfile.gettempdir(), key=lambda path: shutil.disk_usage(path).free)
        raise


def describe(error: BaseException) -> str:
    """Returns a message for any exception, without a traceback."""
    if isinstance(error, RegraftError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        is_full = error.errno == errno.ENOSPC
        # What Regraft writes elsewhere is named by `naming_full_disk`.
        place = error.filename or (is_full and tempfile.gettempdir())
        path = f"{place}: " if place else ""
        remedy = " Free some space, and run again." if is_full else ""
        if is_full and place == tempfile.gettempdir():
            remedy = " Free some space or set TMPDIR, and run again."
        return f"{path}{error.strerror}.{remedy}"
    return f"{type(error).__name__}: {error}"
