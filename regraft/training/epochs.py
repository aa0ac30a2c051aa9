"""Cuts an epoch's records into batches, of which each worker reads only its own share."""

import itertools
from collections.abc import Iterator

import numpy as np

from regraft.parallel import batched
from regraft.records.manifest import Split
from regraft.records.streaming import ShardReader, shuffled
from regraft.training.protocol import Devices, Recipe


def record_batches(
    reader: ShardReader, split: Split, recipe: Recipe, devices: Devices, epoch: int
) -> Iterator[list[bytes]]:
    """Yields an epoch's batches. Over all workers, each record counts exactly once.

    Each worker has a fixed range of the records, as long as its part of all the batches. The rows of a
    batch that belong to other workers, or that carry no weight, hold repeats of its own.
    """
    rng = np.random.default_rng([recipe.seed, epoch])
    if devices.workers == 1 or len(split.shards) < devices.workers:
        yield from batched(shuffled(reader, split.spans(), rng), recipe.batch_size)
        return
    slots = devices.worker_slots(recipe)
    whole, rest = divmod(split.records, recipe.batch_size)
    start, stop = (
        whole * min(slot, recipe.batch_size) + min(slot, rest) for slot in (slots.start, slots.stop)
    )
    # A worker that never has a row of its own still needs one to repeat.
    records = shuffled(reader, split.spans(start, stop) or split.spans(0, 1), rng)
    worker_records: list[bytes] = []
    for count in itertools.chain(itertools.repeat(recipe.batch_size, whole), [rest] if rest else []):
        wanted = len(range(count)[slots.start : slots.stop])
        worker_records = list(itertools.islice(records, wanted)) or worker_records or [next(records)]
        yield [worker_records[(row - slots.start) % len(worker_records)] for row in range(count)]
