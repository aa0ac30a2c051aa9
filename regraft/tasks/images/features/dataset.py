"""A data set of features: an id, a label and a vector in each record."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field

from regraft.backbones.vision.base import Architecture
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.model_card import Provenance
from regraft.records import tf_example
from regraft.records.manifest import Manifest, ShardedDocument


class Features(ShardedDocument):
    FILE: ClassVar[str] = "features.json"
    HOLDS: ClassVar[str] = "features"

    architecture: Architecture
    made_from: Provenance
    # The blocks whose features each record holds as `lower_vectors`, one after another.
    joined_blocks: list[int] = Field([], exclude_if=lambda blocks: not blocks)


@dataclass(frozen=True)
class FeatureTable:
    ids: list[str]
    labels: np.ndarray
    vectors: np.ndarray
    splits: np.ndarray


def provenance(manifest: Manifest, stripped: StrippedCheckpoint | None, seed: int) -> Provenance:
    """Records the data and the checkpoint, if any, from which features or a model are made."""
    return Provenance(
        data_fingerprint=manifest.fingerprint,
        checkpoint=stripped.source if stripped else "",
        checkpoint_fingerprint=stripped.fingerprint if stripped else "",
        seed=seed,
        settings={"preprocess": manifest.settings} | (stripped.settings() if stripped else {}),
        source_ids=manifest.source_ids,
    )


def encode(name: str, label: int, vector: np.ndarray, joined_blocks: int = 0) -> bytes:
    """Encodes a record, given a vector that begins with the features of so many lower blocks."""
    lower, last = np.split(vector, [len(vector) * joined_blocks // (joined_blocks + 1)])
    extra = {"lower_vectors": lower.astype("<f4").tobytes()} if joined_blocks else {}
    return tf_example.encode({"id": name, "label": label, "vector": last.tolist(), **extra})


def read_table(folder: str, *splits: str, joined: bool = False) -> FeatureTable:
    """Reads the named splits, or all that have records. With `joined`, lower blocks begin each vector."""
    features, rows = Features.read(folder), []
    for split in splits or [name for name, split in features.splits.items() if split.records]:
        for row in map(tf_example.decode, features.records(folder, split)):
            lower = np.frombuffer(row["lower_vectors"][0] if joined else b"", "<f4")
            vector = np.concatenate([lower, np.array(row["vector"], np.float32)])
            rows.append((row["id"][0].decode(), row["label"][0], vector, split))
    ids, labels, vectors, names = zip(*rows, strict=True)
    return FeatureTable(list(ids), np.array(labels), np.stack(vectors), np.array(names))
