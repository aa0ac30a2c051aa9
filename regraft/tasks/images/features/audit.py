"""The audit_data step: what the frozen features say of the data. Nothing here reaches the model."""

import numpy as np
from scipy import special

from regraft import progress, storage
from regraft.data.splits import TRAIN
from regraft.escaping import csv_bytes
from regraft.evaluation.calibration import calibrate
from regraft.evaluation.run_outputs import MISLABELLED, NEAR_DUPLICATES
from regraft.storage import outputs
from regraft.tasks.images.features.audit_findings import Doubt, Findings, Twin
from regraft.tasks.images.features.dataset import Features, read_table

_SHOWN = 12
_ROWS_AT_ONCE = 2048
_ALIKE = 0.9
# Past this many pairs of images, only the first held-out ones are compared. Their order is random.
_MAX_PAIRS = 4 * 10**9


def audit(folder: str, out: str) -> Findings:
    features = Features.read(folder)
    tables = {name: read_table(folder, name) for name, split in features.splits.items() if split.records}
    files = [name for table in tables.values() for name in table.ids]
    splits = np.repeat(list(tables), [len(table.ids) for table in tables.values()])
    labels = np.concatenate([table.labels for table in tables.values()])
    vectors = np.concatenate([tables.pop(name).vectors for name in list(tables)])
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12

    names = features.labels
    margins, suggested, sureness = _out_of_fold(vectors, labels, len(names))
    doubts = [
        (files[n], str(splits[n]), names[labels[n]], names[suggested[n]], round(float(sureness[n]), 4))
        for n in np.argsort(margins, kind="stable")
    ]
    doubted = [row for row in doubts if row[2] != row[3]]
    held_out = np.flatnonzero(splits != TRAIN)
    compared = held_out[: _MAX_PAIRS // len(files)]
    twins = [
        (files[one], str(splits[one]), files[other], str(splits[other]), round(similarity, 4))
        for similarity, one, other in _straddling(vectors, splits, compared)
    ]
    findings = Findings(
        images=len(files),
        doubted=len(doubted),
        doubts=[Doubt.of(row) for row in doubted[:_SHOWN]],
        held_out=len(held_out),
        compared=len(compared),
        twinned=len(twins),
        twins=[Twin.of(row) for row in twins[:_SHOWN]],
    )
    with outputs.staged(out, Findings.FILE) as staging:
        storage.write_bytes(f"{staging}/{MISLABELLED}", csv_bytes(list(Doubt.model_fields), doubts))
        storage.write_bytes(f"{staging}/{NEAR_DUPLICATES}", csv_bytes(list(Twin.model_fields), twins))
        findings.write(staging)
    progress.note(f"{len(doubted):,} labels to check; {len(twins):,} near-duplicates across splits")
    return findings


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]


def _out_of_fold(vectors: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """For each image: its label's lead over the next class, the likeliest class, and its probability.

    The judge is ridge regression fitted on all other images. A closed form gives every such fit at once,
    so the folds cost nothing however many classes there are.
    """
    width = vectors.shape[1] + 1

    def rows(part: slice) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.c_[vectors[part].astype(np.float64), np.ones(len(labels[part]))]
        return inputs, labels[part, None] == np.arange(classes)

    gram, totals = np.eye(width), np.zeros((width, classes))
    for inputs, targets in map(rows, _parts(len(labels))):
        gram += inputs.T @ inputs
        totals += inputs.T @ targets
    inverse = np.linalg.inv(gram)
    weights = inverse @ totals

    def scores(part: slice) -> np.ndarray:
        inputs, targets = rows(part)
        own_pull = np.sum(inputs @ inverse * inputs, axis=1, keepdims=True)
        return (inputs @ weights - own_pull * targets) / (1 - own_pull)

    first, found = slice(_ROWS_AT_ONCE), []
    factor = calibrate(scores(first), labels[first]).factor
    for part in _parts(len(labels)):
        every, own = scores(part), labels[part, None] == np.arange(classes)
        lead = every[own] - np.where(own, -np.inf, every).max(axis=1)
        found.append((lead, every.argmax(axis=1), special.softmax(factor * every, axis=1).max(axis=1)))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _straddling(vectors: np.ndarray, splits: np.ndarray, chosen: np.ndarray) -> list[tuple[float, int, int]]:
    """Each chosen image that is much like one in another split, with that one. The likest come first."""
    codes, pairs = np.unique(splits, return_inverse=True)[1], {}
    for part in np.array_split(chosen, 1 + len(chosen) * len(vectors) // 2**24):
        similarity = np.where(codes[part, None] == codes, -1, vectors[part] @ vectors.T)
        for one, other, value in zip(part, similarity.argmax(axis=1), similarity.max(axis=1), strict=True):
            if value >= _ALIKE:
                pairs[frozenset((one, other))] = (min(float(value), 1.0), int(one), int(other))
    return sorted(pairs.values(), reverse=True)
