"""The files through which workers hand back their predictions. A killed run resumes from them."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from regraft import storage
from regraft.data.row_counts import refuse_difference
from regraft.parallel import batched, ordered_map
from regraft.storage import fingerprints
from regraft.tasks.inputs import CHUNK_ROWS


class Outcome(NamedTuple):
    """What became of one input."""

    name: str
    where: str
    problem: str = ""  # if there is one, the fields from `digest` on are empty
    may_pass: bool = False  # as in `Input`
    digest: str = ""
    answer: str = ""
    confidence: float = 0
    ranked: Any = ()  # pairs of an answer and its confidence
    unfamiliarity: float | None = None
    sketch: str = ""  # a few bytes of its features, in hexadecimal
    truncated: bool = False
    kept: dict[str, str] | None = None  # as in `Input`, also beside a problem
    explanation: dict[str, Any] | None = None


def save_chunk(folder: str, number: int, chunk: Any) -> str:
    """Stores a chunk under its own hash, so that no part outlives a change in it. Returns its path."""
    data = json.dumps(chunk).encode()
    storage.write_bytes(path := f"{folder}/{number}-{fingerprints.of_bytes(data)[:24]}", data)
    return path


def load_chunk(path: str) -> Any:
    return json.loads(storage.read_bytes(path))


def _load(path: str) -> list[Outcome] | None:
    try:
        return [Outcome(*row) for row in json.loads(storage.read_bytes(path))]
    except (FileNotFoundError, ValueError, TypeError):
        return None


def stored(chunk: str) -> Iterator[Outcome]:
    """Yields a chunk's outcomes, up to the first part that is missing or damaged."""
    for number in itertools.count():
        yield from (part := _load(f"{chunk}.{number}") or [])
        if len(part) < CHUNK_ROWS:
            return


def reusable(chunk: str) -> int:
    """Counts the stored outcomes, up to the first whose problem may have passed since."""
    return sum(1 for _ in itertools.takewhile(lambda outcome: not outcome.may_pass, stored(chunk)))


def total(chunk: str) -> int | None:
    """Returns the number of inputs that were read from a chunk, or None if it is unfinished."""
    try:
        return int(storage.read_bytes(f"{chunk}.rows"))
    except (FileNotFoundError, ValueError):
        return None


def store(chunk: str, done: int, outcomes: Iterable[Outcome]) -> None:
    """Writes the outcomes that follow the first `done`, which fill whole parts."""
    for number, part in enumerate(batched(outcomes, CHUNK_ROWS), done // CHUNK_ROWS):
        storage.write_bytes(f"{chunk}.{number}", json.dumps(part).encode())


def finish(chunk: str, rows: int) -> None:
    storage.write_bytes(f"{chunk}.rows", str(rows).encode())


def gather(chunks: list[str]) -> Iterator[tuple[str, int, Outcome]]:
    """Yields every outcome with its chunk and its position there. Raises if any is lost."""
    totals = list(ordered_map(total, chunks, storage.CONNECTIONS))
    refuse_difference(
        "The inputs", len(chunks), sum(rows is not None for rows in totals), "predicting", "chunk"
    )
    for chunk, rows in zip(chunks, totals, strict=True):
        count = 0
        for count, outcome in enumerate(stored(chunk), start=1):
            yield chunk, count - 1, outcome
        refuse_difference("A chunk of the inputs", rows or 0, count, "predicting")
