"""Few labels or none: what class names and unlabelled examples add to a head's problem, and to its model."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regraft import storage
from regraft.classification.features import Features, read_sample
from regraft.classification.heads import guided
from regraft.classification.heads.guided import Guided
from regraft.classification.heads.head import Head
from regraft.classification.heads.problem import Problem
from regraft.data import class_list
from regraft.evaluation.reference import MAX_VALIDATION_VECTORS, Observations, reference_size
from regraft.records.manifest import UNLABELLED_SPLIT, Manifest

# Among the features: a row for each class.
NAMES = "names.npy"
# Up to so many examples a class, a larger encoder gains more than anything else does.
_FEW = 20


def are_few(manifest: Manifest) -> bool:
    examples = manifest.split(manifest.pool).records
    return manifest.cross_validated and examples <= _FEW * len(manifest.labels)


def names_in_words(manifest: Manifest) -> list[str]:
    """Returns what an encoder is to read for each class. It is empty where that would not help."""
    classes = manifest.reading.classes
    if not classes and (manifest.multi_label or not manifest.cross_validated):
        return []
    words = [class_list.in_words(label, classes.get(label, "")) for label in manifest.labels]
    return words if all(map(class_list.says_something, words)) else []


def write_names(vectors: np.ndarray, folder: str) -> None:
    with storage.open_write(f"{folder}/{NAMES}") as file:
        np.save(file, vectors.astype(np.float32))


def has_names(folder: str) -> bool:
    return storage.is_file(f"{folder}/{NAMES}")


def with_guides(problem: Problem, folder: str, features: Features) -> Problem:
    """Adds the kinds of head that use the names, if the features have them."""
    if len(problem.labels) > guided.MOST_LABELLED or not has_names(folder):
        return problem
    names = np.load(io.BytesIO(storage.read_bytes(f"{folder}/{NAMES}")))
    if not len(problem.labels):  # which gave its vectors no width
        problem = replace(problem, vectors=names[:0], block_width=names.shape[1])
    kinds = [Guided(names, names[:0])]
    if UNLABELLED_SPLIT in features.splits:
        limit = min(guided.MOST_UNLABELLED, guided.MOST_SCORES // problem.classes)
        kinds.append(Guided(names, read_sample(folder, features, UNLABELLED_SPLIT, limit).vectors[:]))
    needs_names = bool(features.made_from.reading.classes) and problem.memberships().sum(axis=0).min() < 2
    # Any other head would never give a class that lacks examples.
    return (
        replace(problem, guided=kinds, ngrams=None, only_guided=True)
        if needs_names
        else replace(problem, guided=kinds)
    )


def unscored_head(pool: Problem) -> tuple[Guided, Head]:
    """Fits a head without labels to calibrate it by. It is as sure as it agrees with the names alone."""
    kind = pool.guided[-1]
    assert isinstance(kind, Guided)
    (head,) = kind.fit(pool, kind.grid)
    vectors = _some_vectors(pool)
    guesses = kind.likeness(vectors).argmax(axis=1)
    tuned = pool.objective.calibrate(head.logits(vectors), guesses, False, pool.objective.measure())
    return kind, head.scaled(tuned.factor)


def _some_vectors(pool: Problem) -> np.ndarray:
    """Returns the features of some examples, with the unlabelled ones first."""
    unlabelled: Sequence[np.ndarray] = [kind.unlabelled for kind in pool.guided if isinstance(kind, Guided)]
    most = reference_size(pool.classes) + MAX_VALIDATION_VECTORS
    return np.concatenate([*unlabelled, pool.vectors[:]])[:most]


def observe(pool: Problem, head: Head) -> Observations:
    """Shows a model its unlabelled examples too, as a few labelled ones say little of what is familiar."""
    vectors = _some_vectors(pool)
    size = min(reference_size(pool.classes), 2 * len(vectors) // 3)
    others = vectors[size:]
    logits = head.logits(others)
    return pool.objective.observe((vectors[: max(size, 1)], others), logits, logits.argmax(axis=1))
