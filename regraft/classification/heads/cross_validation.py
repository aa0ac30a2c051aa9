"""Nested cross-validation: each fold is predicted by a head chosen, fitted and calibrated without it.

A fold's head is chosen by cross-validation over the other folds. The fit without two folds serves the choice
for both, which halves the work.
"""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import threadpoolctl

from regraft import progress
from regraft.classification.heads import blending
from regraft.classification.heads.blending import NGRAM_TRIAL, Rung, Trial
from regraft.classification.heads.head import Head
from regraft.classification.heads.head_search import (
    Choice,
    feature_sets,
    logits_of,
    one_standard_error_rule,
)
from regraft.classification.heads.linear_probe import LOGISTIC, SVM
from regraft.classification.heads.problem import HeadKind, Problem
from regraft.classification.heads.ridge import KERNEL, RIDGE
from regraft.classification.judging import Judge
from regraft.data.splits import FOLDS
from regraft.evaluation.measures import Measure
from regraft.objectives.calibration import Calibration

# As in `choose_head`, ridge stands in for logistic regression, which takes ten times as long.
_KINDS: dict[str, Sequence[HeadKind]] = {
    "svm": [SVM],
    "logistic": [LOGISTIC],
    "auto": [RIDGE, KERNEL],
    "": [],
}
_OMITTED = [*itertools.combinations(range(FOLDS), 1), *itertools.combinations(range(FOLDS), 2)]
# The chosen head is scored on so many deals into folds, which takes the luck of one deal out of the interval.
_DEALS = 4
# Each trial's logits, with a row for every example. Those of the examples that it was fitted on are 0.
_Logits = dict[Trial, np.ndarray]
# Kinds of head, each with `Trial.joined` and its values of C.
_Trials = Sequence[tuple[HeadKind, bool, Sequence[float]]]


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
        fold_of: Each example's fold.
        folds: What the whole procedure predicts for each fold without it.
        gain: How much better the head is expected to be than that, by the objective's first measure.
        rungs: The candidates that the head was chosen among.
    """

    choice: Choice
    logits: np.ndarray
    fold_of: np.ndarray
    folds: Sequence[Fold]
    gain: float
    rungs: list[Rung]


class _Chosen(NamedTuple):
    rungs: list[Rung]
    calibrations: dict[Trial, Calibration]  # of the plain trials that they are made of

    def logits(self, plain: _Logits) -> np.ndarray:
        trial, calibration, _ = blending.winner(self.rungs)
        parts = {part: tuned.apply(plain[part]) for part, tuned in self.calibrations.items()}
        return calibration.apply(blending.blended(trial, parts))

    def head(self, pool: Problem) -> Head:
        trial, calibration, _ = blending.winner(self.rungs)
        heads = {}
        for part, _ in trial.parts():
            (head,) = part.kind.fit(pool if part.joined else pool.last_block(), [part.c])
            heads[part] = head.scaled(self.calibrations[part].factor, self.calibrations[part].shift)
        return blending.blended_head(trial, heads).scaled(calibration.factor, calibration.shift)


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


class _Fits:
    """Some trials' heads, fitted without each fold and without each pair of folds."""

    def __init__(self, pool: Problem, folds: np.ndarray, trials: _Trials) -> None:
        self._pool = pool
        self._folds = folds
        self._logits = {
            frozenset(omitted): self._without(np.isin(folds, omitted), trials) for omitted in _OMITTED
        }

    def _without(self, held_out: np.ndarray, trials: _Trials) -> _Logits:
        train = self._pool.only(~held_out)
        rest = self._pool.only(held_out)
        logits = {}
        for kind, joined, grid in trials:
            heads = kind.fit(train if joined else train.last_block(), grid)
            for c, head in zip(grid, heads, strict=True):
                values = logits[Trial(kind, joined, c)] = np.zeros((len(held_out), train.classes), np.float32)
                values[held_out] = logits_of(head, rest)
        progress.advance()
        return logits

    def predicted(self, *besides: int) -> _Logits:
        """Joins the fits that each lack one fold and those `besides`, whose own rows mean nothing."""
        parts = [self._logits[frozenset([n, *besides])] for n in range(FOLDS) if n not in besides]
        return {trial: np.sum([part[trial] for part in parts], axis=0) for trial in parts[0]}

    def calibrated(self, logits: np.ndarray, measure: Measure, *besides: int) -> Calibration:
        rows = ~np.isin(self._folds, besides)
        return self._pool.objective.calibrate(
            logits[rows], self._pool.labels[rows], self._pool.balanced, measure
        )

    def chosen(self, measure: Measure, groups: np.ndarray, ngrams_alone: bool, *besides: int) -> _Chosen:
        """Chooses by all the folds but those `besides`."""
        pool = self._pool
        logits = self.predicted(*besides)
        tuned = {trial: self.calibrated(values, measure, *besides) for trial, values in logits.items()}
        rows = ~np.isin(self._folds, besides)
        dense = [(trial, one.score) for trial, one in tuned.items() if trial != NGRAM_TRIAL]
        # Names only add to what is known, so a head without them must be right more often to be chosen.
        named = max((score.value for trial, score in dense if trial.kind in pool.guided), default=-1)
        dense = [(trial, score) for trial, score in dense if trial.kind in pool.guided or score.value > named]
        best = one_standard_error_rule(dense, int(rows.sum()))[0] if dense else NGRAM_TRIAL
        tuned = {trial: one for trial, one in tuned.items() if trial in (best, NGRAM_TRIAL)}
        judge = Judge(pool.objective, measure, pool.labels[rows], groups[rows])
        held_out = {trial: one.apply(logits[trial][rows]) for trial, one in tuned.items()}
        return _Chosen(blending.climb(held_out, judge, pool.balanced, ngrams_alone, pool.room.blends), tuned)

    def scores(self, trial: Trial) -> tuple[float, float]:
        """Returns the objective's first measure, for a trial fitted without one fold and without two."""
        measure = self._pool.objective.measure()

        def score(*besides: int) -> float:
            return self.calibrated(self.predicted(*besides)[trial], measure, *besides).score.value

        return score(), float(np.mean([score(number) for number in range(FOLDS)]))


def cross_validate(
    classifier: str, pool: Problem, groups: np.ndarray, measure: Measure, ngrams_alone: bool = False
) -> CrossValidated:
    """Chooses and fits a head on all of `pool`.

    Args:
        classifier: The value of --classifier, or "" to read only the n-grams.
        pool: The examples.
        groups: Examples with one number share a fold.
        measure: What the heads are judged by.
        ngrams_alone: Whether any n-grams may stand without the features.
    """
    strata = pool.objective.strata(pool.labels)
    folds = assign_folds(strata, groups)
    trials = [
        (kind, joined, kind.grid) for joined in feature_sets(classifier, pool) for kind in _KINDS[classifier]
    ]
    trials = [*([] if pool.only_guided else trials), *((kind, False, kind.grid) for kind in pool.guided)]
    trials += [] if pool.ngrams is None else [(NGRAM_TRIAL.kind, False, [NGRAM_TRIAL.c])]
    rng = np.random.default_rng(pool.seed)
    # On matrices this small, NumPy's and SciPy's threads mostly wait for each other: eight times as long.
    with threadpoolctl.threadpool_limits(1), progress.meter("Cross-validating", len(_OMITTED) * _DEALS):
        fits = _Fits(pool, folds, trials)
        choose = functools.partial(fits.chosen, measure, groups, ngrams_alone)
        chosen = choose()
        best = blending.winner(chosen.rungs)
        # The larger part of a blend stands for it.
        main, _ = max(best.trial.parts(), key=lambda pair: pair[1])
        scores = [fits.scores(main)]
        for _ in range(_DEALS - 1):
            dealt = assign_folds(strata, rng.permutation(groups.max() + 1)[groups])
            scores.append(_Fits(pool, dealt, [(main.kind, main.joined, [main.c])]).scores(main))
        outer = fits.predicted()
        results = []
        for number in range(FOLDS):
            inner = choose(number)
            own = folds == number
            results.append(Fold(inner.logits(outer)[own], inner.logits(fits.predicted(number))[~own]))
    choice = Choice(best.trial, chosen.head(pool), best.calibration.score)
    gain = _extrapolated(scores) - scores[0][0]
    return CrossValidated(choice, chosen.logits(outer), folds, results, gain, chosen.rungs)


def _extrapolated(scores: Sequence[tuple[float, float]]) -> float:
    """Returns the score to expect with every fold. It rises about evenly with the examples' logarithm."""
    without_one, without_two = np.mean(scores, axis=0).tolist()
    steps = math.log(FOLDS / (FOLDS - 1)) / math.log((FOLDS - 1) / (FOLDS - 2))
    return without_one + steps * max(without_one - without_two, 0)
