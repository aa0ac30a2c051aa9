"""A data set of features: an id, a label and a vector in each record."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from regraft.backbones.vision.base import Architecture
from regraft.model_card import Provenance
from regraft.records import tf_example
from regraft.records.manifest import ShardedDocument


class Features(ShardedDocument):
    FILE: ClassVar[str] = "features.json"
    HOLDS: ClassVar[str] = "features"

    architecture: Architecture
    made_from: Provenance


@dataclass(frozen=True)
class FeatureTable:
    ids: list[str]
    labels: np.ndarray
    vectors: np.ndarray


def encode(name: str, label: int, vector: np.ndarray) -> bytes:
    return tf_example.encode({"id": name, "label": label, "vector": vector.tolist()})


def read_table(folder: str, split: str) -> FeatureTable:
    ids, labels, vectors = [], [], []
    for record in Features.read(folder).records(folder, split):
        row = tf_example.decode(record)
        ids.append(row["id"][0].decode())
        labels.append(row["label"][0])
        vectors.append(np.array(row["vector"], np.float32))
    return FeatureTable(ids, np.array(labels), np.stack(vectors))
