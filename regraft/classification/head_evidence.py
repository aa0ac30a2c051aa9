"""Gathers a fitted head's evidence: on the validation split, and out of fold on the train split."""

from collections.abc import Mapping, Sequence

import numpy as np

from regraft import progress
from regraft.classification.evidence import Evidence, Part, Strangers
from regraft.classification.heads.blending import NGRAM_TRIAL
from regraft.classification.heads.head_search import Choice, held_out_logits, logits_of
from regraft.classification.heads.problem import Problem
from regraft.classification.precision_target import KNOWN
from regraft.data.splits import FOLDS
from regraft.evaluation.scope import Subspaces
from regraft.objectives.calibration import validation_limit

_MOST_SUMMED_UP = 20_000


def as_seen(problem: Problem, choice: Choice) -> Problem:
    """Returns the examples with the features by which the chosen model tells what is familiar."""
    return problem.sketched() if choice.trial == NGRAM_TRIAL else problem.last_block()


def subspaces_of(seen: Problem) -> Subspaces | None:
    """Sums up the examples, if their model is to have a scope."""
    if not seen.objective.has_scope:
        return None
    return Subspaces.of(seen.vectors[:_MOST_SUMMED_UP], seen.labels[:_MOST_SUMMED_UP], seen.classes)


def distances_of(seen: Problem, subspaces: Subspaces | None) -> np.ndarray | None:
    return subspaces.distances(seen.vectors[:], seen.labels) if subspaces else None


def distances_by_folds(seen: Problem, folds: np.ndarray) -> np.ndarray | None:
    """Returns each example's, from the subspaces of the other folds."""
    if not seen.objective.has_scope:
        return None
    distances = np.zeros((len(folds), 2))
    for fold in (folds == number for number in np.unique(folds)):
        distances[fold] = distances_of(seen.only(fold), subspaces_of(seen.only(~fold)))
    return distances


def of_head(
    choice: Choice,
    train: Problem,
    validation: Problem,
    labels: Sequence[str],
    train_groups: np.ndarray | None,
    validation_groups: np.ndarray,
    by_class: Mapping[str, float] | None = None,
    strangers: Strangers | None = None,
) -> Evidence:
    """A fold's head has fewer examples than the chosen one, and so if anything understates it."""
    seen = as_seen(train, choice)
    subspaces = subspaces_of(seen)
    distances = distances_of(as_seen(validation, choice), subspaces)
    validation_part = Part(
        logits_of(choice.head, validation), validation.labels, validation_groups, distances
    )
    groups = np.full(len(train.labels), KNOWN) if train_groups is None else train_groups
    folds = list[Part]()
    room = validation_limit(train.classes) - len(validation.labels)
    with progress.meter("Holding out folds", FOLDS):
        for number in range(FOLDS):
            fold = (groups != KNOWN) & (groups % FOLDS == number)
            if room > 0 and 0 < fold.sum() < len(fold):
                logits = held_out_logits(choice, train, validation, fold)
                distances = distances_of(seen.only(fold), subspaces_of(seen.only(~fold)))
                folds.append(Part(logits, train.labels[fold], groups[fold], distances).only(slice(room)))
                room -= len(logits)
            progress.advance()
    return Evidence(
        train.objective,
        labels,
        validation_part,
        folds,
        has_known=train_groups is not None and KNOWN in train_groups,
        by_class=by_class,
        subspaces=subspaces,
        strangers=strangers,
    )
