"""Decides when, and for how long, a transfer that breaks is tried again."""

import time
from collections.abc import Callable

import urllib3

from regraft.storage.types import retry_seconds

# Not mounted on a session: there it would miss a body that breaks, and log a URL's secret query.
POLICY = urllib3.Retry(
    total=None,
    status_forcelist=(407, 408, 425, 429, *range(500, 600)),
    backoff_factor=0.25,
    backoff_jitter=0.25,
    backoff_max=8,
)


class RetryDeadline:
    """Counts from the first failure, so that the time of a healthy transfer is not held against it.

    Args:
        position: Returns how far the transfer has come. Each new furthest point starts the count again.
    """

    def __init__(self, position: Callable[[], int] = lambda: 0) -> None:
        self._position = position
        self._seconds = retry_seconds()
        self._furthest = -1
        self._deadline = 0.0
        self._retry = POLICY

    def seconds_left(self) -> float:
        """Notes a failure, and returns how much longer to try."""
        position = self._position()
        if position > self._furthest:
            self._furthest = position
            self._deadline = time.monotonic() + self._seconds
        return max(self._deadline - time.monotonic(), 0)

    def wait(self, response: urllib3.BaseHTTPResponse | None = None) -> bool:
        """Notes a failure, and backs off or obeys Retry-After. Returns whether to try again."""
        left = self.seconds_left()
        self._retry = self._retry.increment()
        bounded = self._retry.new(backoff_max=min(left, POLICY.backoff_max), retry_after_max=left)
        try:
            bounded.sleep(response)
        except urllib3.exceptions.InvalidHeader:
            bounded.sleep()
        return left > 0
