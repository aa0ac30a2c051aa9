"""Parallel maps. Threads suit work that releases the GIL: reading, decoding, resizing."""

import collections
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(function: Callable[[T], U], items: Iterable[T], workers: int | None = None) -> Iterator[U]:
    """Like `map`, but works a bounded number of items ahead, so memory stays level.

    By default there is a worker for each core. Work that waits on a network wants more.
    """
    workers = workers or min(cores(), 16)
    pending: collections.deque[Future[U]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def process_map(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Maps in forked processes, for work that holds the GIL. Uses threads where forking is unsafe."""
    if sys.platform != "linux" or threading.active_count() > 1 or "tensorflow" in sys.modules:
        return list(ordered_map(function, items))
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(min(cores(), len(items)), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(function, items))


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields lists of `size` items. The last may be shorter."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch
