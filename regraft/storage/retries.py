"""Decides how long a transfer that breaks is tried again."""

import time
from collections.abc import Callable

from regraft.storage.types import retry_seconds


class RetryDeadline:
    """Counts from the first failure, so that the time of a healthy transfer is not held against it.

    Args:
        position: Returns how far the transfer has come. Each new furthest point starts the count again.
    """

    def __init__(self, position: Callable[[], int] = lambda: 0) -> None:
        self._position, self._seconds = position, retry_seconds()
        self._furthest, self._deadline = -1, 0.0

    def seconds_left(self) -> float:
        """Call it after each failure."""
        if (position := self._position()) > self._furthest:
            self._furthest, self._deadline = position, time.monotonic() + self._seconds
        return max(self._deadline - time.monotonic(), 0)
