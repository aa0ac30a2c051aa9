"""The audit_data step: finds label issues and near-duplicates from frozen features. Training ignores it."""

import numpy as np
from scipy import special

from regraft import progress, storage
from regraft.data.splits import TRAIN
from regraft.escaping import csv_bytes
from regraft.evaluation.calibration import calibrate
from regraft.evaluation.run_outputs import MISLABELLED, NEAR_DUPLICATES
from regraft.storage import outputs
from regraft.tasks.images.features.audit_findings import Findings, LabelIssue, NearDuplicate
from regraft.tasks.images.features.dataset import Features, read_table

_MAX_REPORTED = 12
_CHUNK_ROWS = 2048
_MIN_SIMILARITY = 0.9
# Past this many pairs of images, only the first held-out ones are compared. Their order is random.
_MAX_PAIRS = 4 * 10**9


def audit(folder: str, out: str) -> Findings:
    table, names = read_table(folder), Features.read(folder).labels
    files, splits, labels, vectors = table.ids, table.splits, table.labels, table.vectors
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12

    margins, suggested, confidence = _leave_one_out(vectors, labels, len(names))
    ranked = [
        (files[n], str(splits[n]), names[labels[n]], names[suggested[n]], round(float(confidence[n]), 4))
        for n in np.argsort(margins, kind="stable")
    ]
    issues = [row for row in ranked if row[2] != row[3]]
    held_out = np.flatnonzero(splits != TRAIN)
    compared = held_out[: _MAX_PAIRS // len(files)]
    pairs = [
        (files[one], str(splits[one]), files[other], str(splits[other]), round(similarity, 4))
        for similarity, one, other in _near_duplicates(vectors, splits, compared)
    ]
    findings = Findings(
        images=len(files),
        doubted=len(issues),
        doubts=[LabelIssue.of(row) for row in issues[:_MAX_REPORTED]],
        held_out=len(held_out),
        compared=len(compared),
        twinned=len(pairs),
        twins=[NearDuplicate.of(row) for row in pairs[:_MAX_REPORTED]],
    )
    with outputs.staged(out, Findings.FILE) as staging:
        storage.write_bytes(f"{staging}/{MISLABELLED}", csv_bytes(list(LabelIssue.model_fields), ranked))
        duplicates_csv = csv_bytes(list(NearDuplicate.model_fields), pairs)
        storage.write_bytes(f"{staging}/{NEAR_DUPLICATES}", duplicates_csv)
        findings.write(staging)
    progress.note(f"{len(issues):,} labels to check; {len(pairs):,} near-duplicates across splits")
    return findings


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, count, _CHUNK_ROWS)]


def _leave_one_out(vectors: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """Returns each image's margin of its label over the next class, likeliest class, and its probability.

    The classifier is ridge regression fitted on all other images. A closed form gives every such fit at once,
    so the folds cost nothing however many classes there are.
    """
    width = vectors.shape[1] + 1

    def rows(part: slice) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.c_[vectors[part].astype(np.float64), np.ones(len(labels[part]))]
        return inputs, labels[part, None] == np.arange(classes)

    gram, totals = np.eye(width), np.zeros((width, classes))
    for inputs, targets in map(rows, _chunks(len(labels))):
        gram += inputs.T @ inputs
        totals += inputs.T @ targets
    inverse = np.linalg.inv(gram)
    weights = inverse @ totals

    def scores(part: slice) -> np.ndarray:
        inputs, targets = rows(part)
        leverage = np.sum(inputs @ inverse * inputs, axis=1, keepdims=True)
        return (inputs @ weights - leverage * targets) / (1 - leverage)

    first, results = slice(_CHUNK_ROWS), []
    factor = calibrate(scores(first), labels[first]).factor
    for part in _chunks(len(labels)):
        logits, is_label = scores(part), labels[part, None] == np.arange(classes)
        margin = logits[is_label] - np.where(is_label, -np.inf, logits).max(axis=1)
        results.append((margin, logits.argmax(axis=1), special.softmax(factor * logits, axis=1).max(axis=1)))
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def _near_duplicates(vectors: np.ndarray, splits: np.ndarray, queries: np.ndarray) -> list[tuple]:
    """Pairs each image in `queries` with a near-duplicate in another split, the most similar first."""
    codes, pairs = np.unique(splits, return_inverse=True)[1], {}
    for part in np.array_split(queries, 1 + len(queries) * len(vectors) // 2**24):
        similarity = np.where(codes[part, None] == codes, -1, vectors[part] @ vectors.T)
        for one, other, value in zip(part, similarity.argmax(axis=1), similarity.max(axis=1), strict=True):
            if value >= _MIN_SIMILARITY:
                pairs[frozenset((one, other))] = (min(float(value), 1.0), int(one), int(other))
    return sorted(pairs.values(), reverse=True)
