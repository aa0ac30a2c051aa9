"""Nested cross-validation: each fold is predicted by a head chosen, fitted and calibrated without it.

A fold's head is chosen by cross-validation over the other folds. The fit without two folds serves the choice
for both, which halves the work.
"""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft import progress
from regraft.classification.heads.head_search import (
    Choice,
    Trial,
    feature_sets,
    logits_of,
    one_standard_error_rule,
)
from regraft.classification.heads.linear_probe import LOGISTIC, SVM
from regraft.classification.heads.problem import HeadKind, Problem
from regraft.classification.heads.ridge import KERNEL, RIDGE
from regraft.data.splits import FOLDS
from regraft.evaluation.measures import Measure
from regraft.objectives.calibration import Calibration

# As in `choose_head`, ridge stands in for logistic regression, which takes ten times as long.
_KINDS: dict[str, Sequence[HeadKind]] = {"svm": [SVM], "logistic": [LOGISTIC], "auto": [RIDGE, KERNEL]}
# Each trial's logits, with a row for every example. Those of the examples that it was fitted on are 0.
_Logits = dict[Trial, np.ndarray]


class Fold(NamedTuple):
    """Calibrated logits, of the examples in their order."""

    held_out: np.ndarray  # of the fold's own
    others: np.ndarray  # of the rest, each from a fit without it. A threshold is chosen on these.


@dataclass(frozen=True)
class CrossValidated:
    """The head that is fitted on every example, and the evidence of how good it is.

    Attributes:
        choice: That head. Its score is from the folds, and flatters it a little, as they chose it.
        logits: Each example's, from that kind of head fitted without its fold.
        folds: What the whole procedure predicts for each fold without it.
        gain: What the last fold's examples are expected to add to the objective's first measure.
    """

    choice: Choice
    logits: np.ndarray
    folds: Sequence[Fold]
    gain: float


def assign_folds(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns each example's fold. Groups stay whole, and classes are spread as evenly as that allows."""
    members = collections.defaultdict(list)
    for position, group in enumerate(groups.tolist()):
        members[group].append(position)
    counts = np.zeros((FOLDS, strata.max() + 1), int)
    folds = np.empty(len(strata), int)
    for group in sorted(members, key=lambda group: (-len(members[group]), group)):
        own = np.bincount(strata[members[group]], minlength=counts.shape[1])
        fold = np.lexsort((counts.sum(axis=1), counts @ own))[0]
        counts[fold] += own
        folds[members[group]] = fold
    return folds


def cross_validate(classifier: str, pool: Problem, folds: np.ndarray, measure: Measure) -> CrossValidated:
    """Chooses and fits a head on all of `pool`, given each example's fold."""
    omitted = [*itertools.combinations(range(FOLDS), 1), *itertools.combinations(range(FOLDS), 2)]
    fits = {}
    with progress.meter("Cross-validating heads", len(omitted)):
        for numbers in omitted:
            fits[frozenset(numbers)] = _without(classifier, pool, np.isin(folds, numbers))
            progress.advance()

    def predicted(besides: Sequence[int]) -> _Logits:
        """Joins the fits that each lack one fold and those `besides`, whose own rows mean nothing."""
        parts = [fits[frozenset([n, *besides])] for n in range(FOLDS) if n not in besides]
        return {trial: np.sum([part[trial] for part in parts], axis=0) for trial in parts[0]}

    def calibrated(logits: np.ndarray, rows: np.ndarray, by: Measure = measure) -> Calibration:
        return pool.objective.calibrate(logits[rows], pool.labels[rows], pool.balanced, by)

    def chosen(logits: _Logits, rows: np.ndarray) -> tuple[Trial, Calibration]:
        tuned = {trial: calibrated(values, rows) for trial, values in logits.items()}
        trial, _ = one_standard_error_rule([(trial, one.score) for trial, one in tuned.items()], rows.sum())
        return trial, tuned[trial]

    outer = predicted([])
    everything = np.ones(len(folds), bool)
    best, tuning = chosen(outer, everything)
    headline = pool.objective.measure()
    results = []
    with_fewer = []
    for number in range(FOLDS):
        inner = predicted([number])
        rest = folds != number
        trial, calibration = chosen(inner, rest)
        results.append(Fold(calibration.apply(outer[trial][~rest]), calibration.apply(inner[trial][rest])))
        with_fewer.append(calibrated(inner[best], rest, headline).score.value)
    # Scores rise about evenly with the logarithm of the examples, so the last step foretells the next.
    step = calibrated(outer[best], everything, headline).score.value - float(np.mean(with_fewer))
    gain = max(step, 0) * math.log(FOLDS / (FOLDS - 1)) / math.log((FOLDS - 1) / (FOLDS - 2))
    (head,) = best.kind.fit(pool if best.joined else pool.last_block(), [best.c])
    choice = Choice(best, head.scaled(tuning.factor, tuning.shift), tuning.score)
    return CrossValidated(choice, tuning.apply(outer[best]), results, gain)


def _without(classifier: str, pool: Problem, held_out: np.ndarray) -> _Logits:
    train = pool.only(~held_out)
    rest = pool.only(held_out)
    logits = {}
    for joined, kind in itertools.product(feature_sets(classifier, pool), _KINDS[classifier]):
        for c, head in zip(
            kind.grid, kind.fit(train if joined else train.last_block(), kind.grid), strict=True
        ):
            values = logits[Trial(kind, joined, c)] = np.zeros((len(held_out), pool.classes), np.float32)
            values[held_out] = logits_of(head, rest)
    return logits
