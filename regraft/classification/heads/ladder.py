"""Chooses a head for data with a validation split: n-grams, a head on the features, or both."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regraft import progress
from regraft.classification.heads import blending
from regraft.classification.heads.blending import NGRAM_TRIAL, Rung, Trial
from regraft.classification.heads.head_search import (
    ENOUGH_EXAMPLES,
    Choice,
    choice_of,
    choose_head,
    fit_trial,
    held_out_logits,
    logits_of,
)
from regraft.classification.heads.problem import Problem
from regraft.classification.judging import Judge
from regraft.data.splits import FOLDS
from regraft.evaluation.measures import Measure


class Climbed(NamedTuple):
    rungs: list[Rung]
    choices: dict[Trial, Choice]  # for each rung
    seconds: dict[Trial, float]  # likewise, besides its parts'
    judged: int  # the number of held-out examples

    @property
    def choice(self) -> Choice:
        return self.choices[blending.winner(self.rungs).trial]


def climb(
    classifier: str,
    train: Problem,
    validation: Problem,
    groups: Sequence[str] | None,
    measure: Measure,
    ngrams_alone: bool = False,
    use_folds: bool = True,
) -> Climbed:
    """Takes what `choose_head` does, where `classifier` may be "" to read only the n-grams.

    With `use_folds`, folds of the train split add to a small validation split, if `groups` allow that.
    """
    parts = dict[Trial, Choice]()
    seconds = dict[Trial, float]()
    began = time.monotonic()
    if train.ngrams is not None:
        parts[NGRAM_TRIAL] = fit_trial(NGRAM_TRIAL, train, validation, measure)
        seconds[NGRAM_TRIAL] = time.monotonic() - began
    if classifier:
        dense = choose_head(classifier, train, validation, groups, measure)
        parts[dense.trial] = dense
        seconds[dense.trial] = time.monotonic() - began - sum(seconds.values())
    count = len(train.labels)
    numbers = (
        np.unique(groups, return_inverse=True)[1] if groups else np.arange(count + len(validation.labels))
    )
    folds = _folds(numbers[:count], len(validation.labels)) if groups and use_folds and len(parts) > 1 else []
    logits = {}
    with progress.meter("Holding out folds", len(folds) * len(parts)):
        for trial, choice in parts.items():
            held_out = [logits_of(choice.head, validation)]
            for fold in folds:
                held_out.append(held_out_logits(choice, train, validation, fold))
                progress.advance()
            logits[trial] = np.concatenate(held_out)
    targets = np.concatenate([validation.labels, *(train.labels[fold] for fold in folds)])
    judged = np.concatenate([numbers[count:], *(numbers[:count][fold] for fold in folds)])
    judge = Judge(train.objective, measure, targets, judged)
    rungs = blending.climb(logits, judge, train.balanced, ngrams_alone, train.room.blends)
    choices = {rung.trial: choice_of(rung.trial, parts, validation, measure) for rung in rungs}
    last = rungs[-1].trial
    seconds[last] = time.monotonic() - began - sum(seconds[rung.trial] for rung in rungs[:-1])
    return Climbed(rungs, choices, seconds, len(targets))


def _folds(groups: np.ndarray, validated: int) -> list[np.ndarray]:
    """Returns as many folds as bring the held-out examples up to enough."""
    folds = list[np.ndarray]()
    for number in range(FOLDS):
        fold = groups % FOLDS == number
        if validated + sum(map(np.sum, folds)) < ENOUGH_EXAMPLES and 0 < fold.sum() < len(fold):
            folds.append(fold)
    return folds
