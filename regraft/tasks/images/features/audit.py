"""The audit_data step: finds label issues and near-duplicates from frozen features. Training ignores it."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import special

from regraft import progress, storage
from regraft.data.splits import TRAIN
from regraft.errors import plural
from regraft.escaping import csv_bytes, write_csv
from regraft.evaluation.run_outputs import MISLABELLED, NEAR_DUPLICATES
from regraft.storage import outputs
from regraft.tasks.images.features.audit_findings import Findings, LabelIssue, NearDuplicate
from regraft.tasks.images.features.audit_labels import check_labels
from regraft.tasks.images.features.dataset import Features, read_rows
from regraft.tasks.images.features.vector_file import UnitVectors
from regraft.tasks.images.limits import MAX_AUDITED_IMAGES

_BLOCK = 2048
_MAX_REPORTED = 12
_MIN_SIMILARITY = 0.9
# Past this many pairs of images, only the first held-out ones are compared. Their order is random.
_MAX_PAIRS = 4 * 10**9


def audit(folder: str, out: str) -> Findings:
    features = Features.read(folder)
    names, total = features.labels, sum(split.records for split in features.splits.values())
    # Each split's order is random, so its first images are a sample.
    sizes = {
        name: min(s.records, s.records * MAX_AUDITED_IMAGES // total) for name, s in features.splits.items()
    }
    split_names, splits = list(sizes), np.repeat(np.arange(len(sizes), dtype=np.int8), list(sizes.values()))
    files, labels = list[str](), np.empty(len(splits), int)
    if len(splits) < total:
        progress.note(f"The audit covers a sample of {len(splits):,} of the {total:,} images")

    def read() -> Iterator[np.ndarray]:
        for split in filter(sizes.get, sizes):
            rows = read_rows(folder, features, split)
            for row in itertools.islice(rows, sizes[split]):
                labels[len(files)] = row.label
                files.append(row.name)
                yield row.vector
            next(rows, None)  # so that the last shard's count is checked too

    vectors = UnitVectors(read())
    check = check_labels(vectors, labels, len(names))
    figures = np.c_[check.confidence, special.expit(check.log_odds)].round(4)

    def ranked() -> Iterator[tuple]:
        for n in check.ranking():
            classes = names[labels[n]], names[check.suggested[n]]
            yield files[n], split_names[splits[n]], *classes, *figures[n].tolist()

    doubted = (row for row in ranked() if row[2] != row[3])
    issues = list(itertools.islice(doubted, min(check.interval[1], _MAX_REPORTED)))
    held_out = np.flatnonzero(np.array([name != TRAIN for name in split_names])[splits])
    compared = held_out[: _MAX_PAIRS // len(files)]
    pairs = [
        (files[one], split_names[splits[one]], files[other], split_names[splits[other]], round(similarity, 4))
        for similarity, one, other in _near_duplicates(vectors, splits, compared)
    ]
    findings = Findings(
        images=len(files),
        sampled_from=total if len(files) < total else None,
        doubted=check.wrong,
        doubted_interval=check.interval,
        countable=check.countable,
        doubts=[LabelIssue.of(row) for row in issues],
        held_out=len(held_out),
        compared=len(compared),
        twinned=len(pairs),
        twins=[NearDuplicate.of(row) for row in pairs[:_MAX_REPORTED]],
    )
    with outputs.staged(out, Findings.FILE) as staging:
        with storage.open_write(f"{staging}/{MISLABELLED}") as file:
            write_csv(file, list(LabelIssue.model_fields), ranked())
        duplicates_csv = csv_bytes(list(NearDuplicate.model_fields), pairs)
        storage.write_bytes(f"{staging}/{NEAR_DUPLICATES}", duplicates_csv)
        findings.write(staging)
    low, high = check.interval
    estimate = f"{plural(check.wrong, 'label')} to check (an estimate; 95% interval {low:,} to {high:,})"
    summary = estimate if check.countable else "Cannot tell how many are mislabelled"
    progress.note(f"{summary}; {plural(len(pairs), 'near-duplicate')} across splits")
    return findings


def _near_duplicates(vectors: UnitVectors, splits: np.ndarray, queries: np.ndarray) -> list[tuple]:
    """Pairs each image in `queries` with a near-duplicate in another split, the most similar first."""
    pairs = {}
    for part in (queries[start : start + _BLOCK] for start in range(0, len(queries), _BLOCK)):
        asked, best, nearest = vectors[part], np.full(len(part), -1.0), np.zeros(len(part), int)
        for start in range(0, len(vectors), _BLOCK):
            block = slice(start, start + _BLOCK)
            similarity = asked @ vectors[block].T
            for split in np.intersect1d(splits[part], splits[block]):
                similarity[np.ix_(splits[part] == split, splits[block] == split)] = -1
            closest = similarity.argmax(axis=1)
            values = similarity[np.arange(len(part)), closest]
            nearest, best = np.where(values > best, start + closest, nearest), np.maximum(values, best)
        for one, other, value in zip(part.tolist(), nearest.tolist(), best.tolist(), strict=True):
            if value >= _MIN_SIMILARITY:
                pairs[frozenset((one, other))] = (min(value, 1.0), one, other)
    return sorted(pairs.values(), reverse=True)
