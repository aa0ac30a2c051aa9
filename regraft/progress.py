"""Progress reporting for steps.

Steps print plain lines, which suit any log viewer. Where a runner names a file in
REGRAFT_EVENTS they also append JSON events to it, from which the runner draws its display.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TextIO

from regraft.escaping import printable
from regraft.storage.documents import Value

EVENTS_VARIABLE = "REGRAFT_EVENTS"
# Names a file for the cause of a failure, which a later step or a distant runner reads.
FAILURE_VARIABLE = "REGRAFT_FAILURE"
LINE_EVERY_SECONDS = 20.0
_EVENT_EVERY_SECONDS = 0.5
_ESTIMATE_AFTER_SECONDS = 10.0


class Event(Value):
    kind: Literal["started", "finished", "reused", "failed", "note", "progress"]
    text: str
    done: int = 0
    total: int = 0
    rejected: int = 0
    seconds: float | None = None  # elapsed if finished, else remaining

    def line(self) -> str:
        """Formats a progress event as one line."""
        left = "" if self.seconds is None else f", {duration(self.seconds)} left"
        rejected = f", {self.rejected:,} rejected" if self.rejected else ""
        total = f"/{self.total:,}" if self.total else ""
        return f"{self.text}: {self.done:,}{total}{rejected}{left}"


def duration(seconds: float) -> str:
    """Formats a duration, like "2 min 05 s"."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


_listeners: list[Callable[[Event], None]] = []
_streams: list[TextIO] = []


@contextmanager
def _pushed(stack: list[Any], item: object) -> Iterator[None]:
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()


def redirect_events(listener: Callable[[Event], None]) -> AbstractContextManager[None]:
    """Passes this process's events to a listener, instead of printing lines."""
    return _pushed(_listeners, listener)


def emit(event: Event) -> None:
    """Sends an event to the listener and to the events file, where there are any."""
    if _listeners:
        _listeners[-1](event)
    if path := os.environ.get(EVENTS_VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            file.write(event.model_dump_json() + "\n")


def redirect_lines(file: TextIO) -> AbstractContextManager[None]:
    """Prints the lines to a stream other than standard error."""
    return _pushed(_streams, file)


def stream() -> TextIO:
    """Returns where the lines go."""
    return _streams[-1] if _streams else sys.stderr


def _print(line: str) -> None:
    if not _listeners:
        print(line, file=stream(), flush=True)


def note(text: str) -> None:
    """Reports one line of text."""
    _print(printable(text))
    emit(Event(kind="note", text=printable(text)))


class _Meter:
    def __init__(self, text: str, total: int, done: int, announce: bool) -> None:
        self._announce = announce
        self._text = text
        self._total = total
        self._done = done
        self._rejected = 0
        self._lock = threading.Lock()
        self._first: tuple[float, int] | None = None
        self._emitted = 0.0
        self._printed = time.monotonic()

    def advance(self, count: int, rejected: int, total: int) -> None:
        with self._lock:
            self._total = total or self._total
            now = time.monotonic()
            self._done += count
            self._rejected += rejected
            # The rate is taken from the first advance on, which leaves out compiling.
            self._first = self._first or (now, self._done)
            if now - self._emitted < _EVENT_EVERY_SECONDS and self._done != self._total:
                return
            start, start_count = self._first
            left = None
            if start_count < self._done <= self._total:
                left = (self._total - self._done) * (now - start) / (self._done - start_count)
            event = Event(
                kind="progress",
                text=self._text,
                done=self._done,
                total=self._total,
                rejected=self._rejected,
                seconds=left,
            )
            if self._announce and left and now - start >= _ESTIMATE_AFTER_SECONDS:
                self._announce = False
                note(
                    f"{self._text}: at this pace, all {self._total:,} will be done in about {duration(left)}"
                )
            emit(event)
            self._emitted = now
            if now - self._printed >= LINE_EVERY_SECONDS:
                _print(event.line())
                self._printed = now


_meters: list[_Meter] = []


@contextmanager
def meter(text: str, total: int, done: int = 0, announce: bool = False) -> Iterator[None]:
    """Opens a progress meter, which counts the calls to `advance`.

    Args:
        text: What is being counted.
        total: The final count, or 0 if it is unknown.
        done: The count to start from.
        announce: Whether to add one early note of the time that it will take.
    """
    with _pushed(_meters, _Meter(text, total, done, announce)):
        emit(Event(kind="progress", text=text, done=done, total=total))
        yield


def advance(count: int = 1, rejected: int = 0, total: int = 0) -> None:
    """Advances the innermost meter, and gives it any new total. A remote Beam worker has none open."""
    if _meters:
        _meters[-1].advance(count, rejected, total)
