"""Counts a run's time against --time-limit. Its steps pass the count on, in the work folder."""

import contextlib
import math
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.storage.documents import Document

DURATION = re.compile(r"(?:(\d+(?:\.\d+)?) ?h)? ?(?:(\d+(?:\.\d+)?) ?m(?:in)?)? ?(?:(\d+(?:\.\d+)?) ?s)?")


def seconds_in(duration: str | None) -> float:
    """Parses a duration like 1h30m. None is endless, and what is no duration is 0."""
    if duration is None:
        return math.inf
    parts = found.groups("0") if (found := DURATION.fullmatch(duration.strip().lower())) else ()
    return sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))


class _Downloads:
    """The time in which this process was downloading, on any thread."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._counted_until = 0.0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                now = time.monotonic()
                self.seconds += now - max(began, self._counted_until)
                self._counted_until = now


downloading = _Downloads()


def _now() -> float:
    return time.monotonic() - downloading.seconds


class _Ledger(Document):
    FILE: ClassVar[str] = "clock.json"
    HOLDS: ClassVar[str] = "the time that a run has taken"

    spent: float
    # When that was, in a run on one machine. In a cloud, the time between steps is a queue's.
    at: float | None = None


@dataclass(frozen=True)
class Clock:
    """By default it has no limit."""

    limit: float = math.inf
    began: float = field(default_factory=_now)
    reserved: float = 0  # for a later step

    @property
    def is_limited(self) -> bool:
        return self.limit < math.inf

    def spent(self) -> float:
        return _now() - self.began

    def left(self) -> float:
        return self.limit - self.spent() - self.reserved

    def too_short(self, seconds_more: float, why: str) -> RegraftError:
        """Returns the error for a run that needs so many seconds more to give any model."""
        enough = 1.25 * (self.spent() + self.reserved + seconds_more)
        flag = f"{math.ceil(enough / 60)}m" if enough > 110 else f"{10 * math.ceil(enough / 10)}s"
        limit = progress.duration(self.limit)
        return RegraftError(f"No model can be had in {limit}: {why}.\nGive --time-limit {flag} or more.")


@contextlib.contextmanager
def on_one_machine(work: str, clock: Clock) -> Iterator[None]:
    """Has a run's steps go on from a clock, and count the time between them too."""
    if clock.is_limited:
        _Ledger(spent=clock.spent(), at=time.time()).write(work)
    try:
        yield
    finally:
        storage.remove(f"{work}/{_Ledger.FILE}")


@contextlib.contextmanager
def of_step(
    work: str, limit: float | None, is_first: bool = False, reserved: float = 0, owed: float = 0
) -> Iterator[Clock]:
    """Yields the run's clock as the earlier steps left it, and then adds this step's time.

    A step that has no use for the limit gives None, and is counted if an earlier one was. It leaves
    `reserved` seconds for a later step. The `owed` ones count as spent, from here on.
    """
    work = work and storage.resolve(work)
    is_begun = bool(work) and limit != math.inf and _Ledger.is_in(work)
    is_kept = is_begun or (bool(work) and limit not in (None, math.inf))
    ledger = _Ledger.read(work) if is_begun else _Ledger(spent=0)
    spent = ledger.spent + time.time() - ledger.at if ledger.at else ledger.spent * (not is_first)
    yield (clock := Clock(limit or math.inf, _now() - spent - owed, reserved))
    if is_kept:
        _Ledger(spent=clock.spent(), at=ledger.at and time.time()).write(work)
