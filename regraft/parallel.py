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

# OpenBLAS and MKL read the first unless their own is set.
_BLAS_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Passing a tiny image to a thread takes as long as decoding it.
_GROUP_BYTES = 1 << 16
_ITEM_BYTES = 1 << 9


def cores() -> int:
    """Counts the cores that this process may use, under its CPU affinity and a container's CPU quota."""
    # joblib has the same function, but it imports NumPy and changes the environment.
    import loky

    return loky.cpu_count()


def limit_thread_pools() -> None:
    """Sizes the native libraries' thread pools to a container's CPU quota, where they would see every core.

    Call it before TensorFlow's first operation, and only in a process that is Regraft's own: it sets
    environment variables. One that is already set wins, and without a quota nothing changes.
    """
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (count := cores()) >= visible:
        return
    if not any(map(os.environ.get, _BLAS_VARIABLES)):
        import threadpoolctl

        threadpoolctl.threadpool_limits(count)  # NumPy may have read the environment already
    # OpenMP and BLAS, TensorFlow's kernels, XLA, and the tokenizers.
    for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC", "RAYON_NUM_THREADS"):
        os.environ.setdefault(name, str(count))
    # At least two, so that an operation that waits does not hold up all the others.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(max(count, 2)))


def ordered_map(function: Callable[[T], U], items: Iterable[T], workers: int | None = None) -> Iterator[U]:
    """Maps on threads, in order and a bounded number of items ahead, so that memory stays level.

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


def ordered_map_by_size(
    function: Callable[[T], U], items: Iterable[T], size: Callable[[T], int]
) -> Iterator[U]:
    """Maps on threads and in order, handing out small items together. `size` is in bytes."""

    def groups() -> Iterator[list[T]]:
        group = []
        total = 0
        for item in items:
            group.append(item)
            if (total := total + size(item) + _ITEM_BYTES) >= _GROUP_BYTES:
                yield group
                group = []
                total = 0
        yield group

    return itertools.chain.from_iterable(ordered_map(lambda group: list(map(function, group)), groups()))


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


def batched_by_size(
    items: Iterable[T], size_of: Callable[[T], int], size: int, most: int = sys.maxsize
) -> Iterator[list[T]]:
    """Yields lists that end once their items' sizes add up to `size`, or at `most` items."""
    batch = list[T]()
    total = 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size or len(batch) == most:
            yield batch
            batch = []
            total = 0
    if batch:
        yield batch
