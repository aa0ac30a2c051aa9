"""trained_on.json: the examples that shaped a model or its ancestors, and so cannot test it."""

from collections.abc import Iterable
from typing import ClassVar

from regraft.documents import Document


class Lineage(Document):
    FILE: ClassVar[str] = "trained_on.json"
    HOLDS: ClassVar[str] = "the hashes of a model's examples"

    examples: list[str]


def seen_by(folder: str) -> set[str]:
    """For a model, or a backbone cut from one. Nothing is known of other checkpoints."""
    return set(Lineage.read(folder).examples) if folder and Lineage.is_in(folder) else set()


def record(folder: str, digests: Iterable[str], ancestor: str) -> None:
    Lineage(examples=sorted(seen_by(ancestor).union(digests))).write(folder)
