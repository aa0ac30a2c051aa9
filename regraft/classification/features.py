"""A data set of features: an id, labels and a vector in each record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field
from scipy import sparse

from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.heads.head import ngram_rows
from regraft.classification.heads.vector_file import Vectors, collect
from regraft.classification.limits import MAX_NGRAMS
from regraft.data.splits import TRAIN
from regraft.errors import RegraftError, join_first
from regraft.model_card import ModelCard, Provenance
from regraft.objectives import objective_for
from regraft.records import tf_example
from regraft.records.manifest import Manifest, ShardedDocument
from regraft.storage.cache import local_folder

# The folder among the features for a backbone that a search chose.
BACKBONE = "backbone"


class Features(ShardedDocument):
    FILE: ClassVar[str] = "features.json"
    HOLDS: ClassVar[str] = "features"

    architecture: dict[str, Any]  # the task's own description of its network
    made_from: Provenance
    # The blocks whose features each record holds as `lower_vectors`, one after another.
    joined_blocks: list[int] = Field([], exclude_if=lambda blocks: not blocks)
    noun: str = Field("image", exclude_if=lambda noun: noun == "image")  # what users call one example
    # About how many n-grams an example has, if each record holds their buckets as `ngrams`.
    ngrams: int = Field(0, exclude_if=lambda count: not count)
    # Whether no network made the vectors, which then only tell what is familiar.
    ngrams_only: bool = Field(False, exclude_if=lambda only: not only)

    def most_with_ngrams(self) -> int:
        """Returns of how many training examples the n-grams are read. Later ones are given none."""
        return MAX_NGRAMS // max(self.ngrams, 1)


def backbone_of(features_folder: str, given: str) -> str:
    """Returns the local backbone from which features came: the given one, unless a search chose another."""
    chosen = f"{features_folder}/{BACKBONE}"
    return local_folder(chosen) if StrippedCheckpoint.is_in(chosen) else given


class FeatureRow(NamedTuple):
    name: str
    labels: Sequence[int]
    vector: np.ndarray
    ngrams: np.ndarray


@dataclass(frozen=True)
class FeatureSample:
    vectors: Vectors
    labels: np.ndarray  # an objective's targets
    positions: list[int]  # in the split
    ngrams: sparse.csr_array | None = None


def provenance(manifest: Manifest, stripped: StrippedCheckpoint | None, seed: int) -> Provenance:
    """Records the data and the checkpoint, if any, from which features or a model are made."""
    return Provenance(
        data_fingerprint=manifest.fingerprint,
        checkpoint=stripped.source if stripped else "",
        checkpoint_fingerprint=stripped.fingerprint if stripped else "",
        seed=seed,
        settings={"preprocess": manifest.settings} | (stripped.settings() if stripped else {}),
        source_ids=manifest.source_ids,
        reading=manifest.reading,
    )


def encode(
    name: str,
    labels: Sequence[int],
    vector: np.ndarray,
    joined_blocks: int = 0,
    ngrams: np.ndarray | None = None,
) -> bytes:
    """Encodes a record, given a vector that begins with the features of so many lower blocks."""
    lower, last = np.split(vector, [len(vector) * joined_blocks // (joined_blocks + 1)])
    extra = {"lower_vectors": lower.astype("<f4").tobytes()} if joined_blocks else {}
    extra |= {} if ngrams is None else {"ngrams": ngrams.astype("<i4").tobytes()}
    labelled = {"label": list(labels)} if labels else {}
    return tf_example.encode({"id": name, "vector": last.tolist(), **labelled, **extra})


def read_rows(folder: str, features: Features, split: str, joined: bool = False) -> Iterator[FeatureRow]:
    """Yields a split's rows, shard by shard. With `joined`, lower blocks begin each vector."""
    for record in features.records(folder, split):
        row = tf_example.decode(record, packed=True)
        vector = np.frombuffer((row["lower_vectors"][0] if joined else b"") + row["vector"][0], "<f4")
        ngrams = np.frombuffer(row["ngrams"][0] if features.ngrams else b"", "<i4")
        yield FeatureRow(row["id"][0].decode(), row.get("label", []), vector, ngrams)


def read_sample(
    folder: str, features: Features, split: str, limit: int, joined: bool = False
) -> FeatureSample:
    """Reads a split, or `limit` of its rows. With one label each, a sample of train loses no class."""
    objective = objective_for(features)
    total = features.split(split).records
    class_sizes = np.array([features.split(split).per_label.get(label, 0) for label in features.labels])
    quotas = objective.sample_quotas(class_sizes, limit) if total > limit and split == TRAIN else None
    room = np.full(len(class_sizes), total) if quotas is None else quotas
    size = min(total, limit) if quotas is None else int(quotas.sum())
    labels = list[Sequence[int]]()
    positions = []
    ngrams = list[np.ndarray]()
    with_ngrams = features.most_with_ngrams() if split == TRAIN else total

    def chosen() -> Iterator[np.ndarray]:
        # The rows' order is random, so each class's first are a sample of it.
        for position, row in enumerate(read_rows(folder, features, split, joined)):
            if room[row.labels].all():
                room[row.labels] -= 1
                labels.append(row.labels)
                positions.append(position)
                ngrams.append(row.ngrams if len(ngrams) < with_ngrams else row.ngrams[:0].copy())
                yield row.vector
            if len(labels) == size < total:
                break

    vectors = collect(chosen())
    targets = objective.targets(labels, len(room))
    return FeatureSample(
        vectors, targets, positions, ngram_rows(ngrams) if features.ngrams and ngrams else None
    )


def continued(card: ModelCard, manifest: Manifest, seed: int) -> Provenance:
    """Returns the provenance of training that goes on from a model, or raises if that has other labels."""
    known = objective_for(card)
    wanted = objective_for(manifest)
    if (card.labels, known) != (manifest.labels, wanted):
        raise RegraftError(
            f"The starting model knows {known.description}{join_first(card.labels)}, "
            f"but the records hold {wanted.description}{join_first(manifest.labels)}.\n"
            "Fit the classifier on these records, or start from the backbone."
        )
    made_from = provenance(manifest, None, seed)
    inherited = card.made_from.model_dump(include={"checkpoint", "checkpoint_fingerprint"})
    return made_from.model_copy(update=inherited | {"settings": card.made_from.settings | made_from.settings})
