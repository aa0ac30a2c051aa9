"""Shuffles records for each epoch, reproducibly and in bounded memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from regraft.records.streaming import ShardReader, Span

# Records were written in a random order, so a small buffer is enough to vary the batches.
_BUFFER = 1024


def shuffled(reader: ShardReader, spans: Sequence[Span], rng: np.random.Generator) -> Iterator[bytes]:
    """Yields every record of the spans once, through a shuffle buffer."""
    buffer: list[bytes] = []
    for record in reader.read([spans[index] for index in rng.permutation(len(spans))]):
        buffer.append(record)
        if len(buffer) > _BUFFER:
            chosen = rng.integers(len(buffer))
            buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
            yield buffer.pop()
    for index in rng.permutation(len(buffer)):
        yield buffer[index]
