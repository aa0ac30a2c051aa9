"""Chooses a head among feature sets, kinds of classifier and regularisations, and calibrates it."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from regraft import progress
from regraft.classification.heads.blending import Trial, blended_head
from regraft.classification.heads.head import Head
from regraft.classification.heads.linear_probe import LOGISTIC, SVM
from regraft.classification.heads.problem import HeadKind, Problem
from regraft.classification.heads.ridge import KERNEL, RIDGE, inner_products
from regraft.evaluation.measures import Measure
from regraft.model_card import Score
from regraft.objectives.class_scores import ACCURACY

# Heads are judged on this many examples: the validation split's alone if it has them, or by cross-validation.
ENOUGH_EXAMPLES = 2500
_SCORED_AT_ONCE = 1024
# Past this many, C stops rising once that brings no gain in loss of this size. Higher values fit slowest.
_MANY_EXAMPLES = 50_000
_LEAST_GAIN = 0.001
_KINDS: dict[str, Sequence[HeadKind]] = {
    "svm": [SVM],
    "logistic": [LOGISTIC],
    "auto": [LOGISTIC, RIDGE, KERNEL],
}

Tried = TypeVar("Tried")


@dataclass(frozen=True)
class Choice:
    trial: Trial
    head: Head  # its activation gives calibrated probabilities
    score: Score  # on validation data
    cross_validated: Score | None = None  # if that is how it was chosen
    measure: Measure = ACCURACY  # which its calibration follows


def choose_head(
    classifier: str,
    train: Problem,
    validation: Problem,
    groups: Sequence[str] | None = None,
    measure: Measure = ACCURACY,
) -> Choice:
    """Returns the best head. Only the train split sets its weights, and the validation split its confidence.

    Args:
        classifier: The value of --classifier.
        train: The train split.
        validation: The validation split.
        groups: A key for each example of both, in that order. Those with one key are held out together.
            Without them, nothing is cross-validated.
        measure: What the heads are judged by.
    """
    sets = feature_sets(classifier, train)
    fitted = functools.partial(_fitted, train, validation, measure)
    if train.guided:
        guided = [choice for kind in train.guided for choice in fitted(kind, False, kind.grid)]
        if not train.only_guided:
            guided.append(choose_head(classifier, replace(train, guided=()), validation, groups, measure))
        return one_standard_error_rule([(one, one.score) for one in guided], len(validation.labels))[0]
    if classifier == "auto" and groups and len(set(groups)) > 1 and len(validation.labels) < ENOUGH_EXAMPLES:
        trial, score = _cross_validate(train, validation, groups, sets, measure)
        return replace(next(fitted(trial.kind, trial.joined, [trial.c])), cross_validated=score)

    kinds = _KINDS[classifier]
    choices = list[Choice]()
    with progress.meter("Fitting heads", len(sets) * sum(len(kind.grid) for kind in kinds)):
        for joined, kind in itertools.product(sets, kinds):
            tried = list[Choice]()
            for choice in fitted(kind, joined, kind.grid):
                tried.append(choice)
                if len(train.labels) > _MANY_EXAMPLES and _is_overfitting([c.score for c in tried]):
                    break
            choices.append(_best(tried))
            progress.advance(len(kind.grid))
    return _best(choices)


def feature_sets(classifier: str, problem: Problem) -> list[bool]:
    """Returns the values of `Trial.joined` that are tried."""
    return (
        [False, True] if classifier == "auto" and problem.vectors.shape[1] > problem.block_width else [False]
    )


def _fitted(
    train: Problem, validation: Problem, measure: Measure, kind: HeadKind, joined: bool, grid: Sequence[float]
) -> Iterator[Choice]:
    """Yields a calibrated head for each value of C."""
    for c, head in zip(grid, kind.fit(train if joined else train.last_block(), grid), strict=True):
        yield _calibrated(Trial(kind, joined, c), head, validation, measure)


def fit_trial(trial: Trial, train: Problem, validation: Problem, measure: Measure) -> Choice:
    """Fits and calibrates the head of one trial, which may be a blend."""
    choices = {
        part: next(_fitted(train, validation, measure, part.kind, part.joined, [part.c]))
        for part, _ in trial.parts()
    }
    return choice_of(trial, choices, validation, measure)


def choice_of(trial: Trial, parts: Mapping[Trial, Choice], validation: Problem, measure: Measure) -> Choice:
    """Returns a trial's head, given those of its parts."""
    if trial in parts:
        return parts[trial]
    head = blended_head(trial, {part: choice.head for part, choice in parts.items()})
    return _calibrated(trial, head, validation, measure)


def _calibrated(trial: Trial, head: Head, validation: Problem, measure: Measure) -> Choice:
    logits = logits_of(head, validation)
    tuned = validation.objective.calibrate(logits, validation.labels, validation.balanced, measure)
    return Choice(trial, head.scaled(tuned.factor, tuned.shift), tuned.score, measure=measure)


def held_out_logits(choice: Choice, train: Problem, validation: Problem, fold: np.ndarray) -> np.ndarray:
    """Returns some training examples' logits, from a head that is made like the chosen one without them."""
    head = fit_trial(choice.trial, train.only(~fold), validation, choice.measure).head
    return logits_of(head, train.only(fold))


def _best(choices: Sequence[Choice]) -> Choice:
    return functools.reduce(lambda best, other: other if other.score.beats(best.score) else best, choices)


def _is_overfitting(scores: Sequence[Score]) -> bool:
    """Tells whether the last two values of C did no better than earlier ones, by score and by loss."""
    earlier = scores[:-2]
    last = scores[-2:]
    return bool(earlier) and all(
        score.value <= max(s.value for s in earlier)
        and score.loss > min(s.loss for s in earlier) - _LEAST_GAIN
        for score in last
    )


def logits_of(head: Head, problem: Problem) -> np.ndarray:
    parts = (
        slice(start, start + _SCORED_AT_ONCE) for start in range(0, len(problem.labels), _SCORED_AT_ONCE)
    )
    ngrams: Any = problem.ngrams
    return np.concatenate(
        [head.logits(problem.vectors[rows], ngrams[rows] if head.ngrams else None) for rows in parts]
    )


def _cross_validate(
    train: Problem, validation: Problem, groups: Sequence[str], sets: list[bool], measure: Measure
) -> tuple[Trial, Score]:
    """Leaves out one group at a time. Logistic regression has no closed form, so ridge stands in for it."""
    # Both splits are in the order of their hashes, so the first rows are a random sample.
    count = min(len(train.labels), ENOUGH_EXAMPLES - len(validation.labels))
    labels = np.r_[train.labels[:count], validation.labels]
    pool = replace(
        train, vectors=np.r_[train.vectors[:count], validation.vectors[:]], labels=labels, ngrams=None
    )
    numbers = np.unique([*groups[:count], *groups[len(train.labels) :]], return_inverse=True)[1]
    return leave_groups_out(pool, numbers, sets, measure)[:2]


def leave_groups_out(
    pool: Problem, groups: np.ndarray, sets: Sequence[bool], measure: Measure
) -> tuple[Trial, Score, np.ndarray]:
    """Returns the best head with a closed form, and its score and calibrated logits without each group."""
    tried: dict[Trial, tuple[Score, np.ndarray]] = {}
    with progress.meter("Cross-validating heads", len(sets) * (len(RIDGE.grid) + len(KERNEL.grid))):
        for joined in sets:
            products = inner_products(pool if joined else pool.last_block())
            for kind in (RIDGE, KERNEL):
                for c, logits in zip(kind.grid, kind.cross_validate(pool, products, groups), strict=True):
                    tuned = pool.objective.calibrate(logits, pool.labels, pool.balanced, measure)
                    tried[Trial(kind, joined, c)] = tuned.score, tuned.apply(logits).astype(np.float32)
                    progress.advance()
    trial, _ = one_standard_error_rule([(trial, score) for trial, (score, _) in tried.items()], len(groups))
    return trial, *tried[trial]


def one_standard_error_rule(scores: Sequence[tuple[Tried, Score]], examples: int) -> tuple[Tried, Score]:
    """Of the heads within a standard error of the best, returns the one with the lowest loss.

    A lead of an example or two is luck, and would change the head from one retraining to the next.
    """
    best = max(score.value for _, score in scores)
    least = best - (best * (1 - best) / examples) ** 0.5
    return min((entry for entry in scores if entry[1].value >= least), key=lambda entry: entry[1].loss)
