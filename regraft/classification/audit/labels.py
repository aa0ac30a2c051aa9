"""Judges each example's labels by all the other examples: which are wrong, and which are missing."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from regraft.classification.audit.label_noise import MAX_RATE, fit_noise
from regraft.classification.heads.head_search import logits_of
from regraft.classification.heads.ngram_ridge import NGRAMS
from regraft.classification.heads.problem import Problem
from regraft.classification.heads.vector_file import UnitVectors
from regraft.data.splits import FOLDS
from regraft.evaluation.measures import MICRO_F1
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL, label_thresholds
from regraft.objectives.calibration import calibrate, validation_limit

_CHUNK_ROWS = 2048
# The noise model has three parameters, which this many examples settle.
_MAX_FITTED = 4096
# A rate that may be this high is held down by its prior, not by the data.
_MAX_COUNTABLE_RATE = 0.8 * MAX_RATE
# Among many classes, features that agree with fewer labels than this give a narrow but false interval.
_MIN_AGREEMENT = 1 / 3
# Features that agree with more labels than this are not worth the time that n-grams take.
_STRONG_AGREEMENT = 0.8

Selection = slice | np.ndarray


@dataclass(frozen=True)
class LabelCheck:
    suggested: np.ndarray  # each example's likeliest class
    confidence: np.ndarray  # that class's probability
    log_odds: np.ndarray  # that the example's label is wrong
    wrong: int  # the expected number of wrong labels
    interval: tuple[int, int]  # 95%, of that number
    countable: bool  # false where the features say too little about the labels for the number to mean much

    def ranking(self) -> np.ndarray:
        """Returns the examples' indices, the likeliest errors first."""
        return np.argsort(-self.log_odds, kind="stable")


def check_labels(
    vectors: UnitVectors, labels: np.ndarray, classes: int, ngrams: sparse.csr_array | None = None
) -> LabelCheck:
    """Checks the labels of centred vectors of unit length, in time linear in their number."""
    count = len(labels)
    if classes < 2:
        return LabelCheck(labels, np.ones(count), np.full(count, -np.inf), 0, (0, 0), countable=True)
    scores = leave_one_out(vectors, SINGLE_LABEL.memberships(labels, classes))
    scores = scores if ngrams is None else _with_ngrams(scores, ngrams, labels, classes)
    sizes = np.bincount(labels, minlength=classes)
    # Nothing can vouch for the only example of a class, so it is no evidence and gets the average odds.
    alone = sizes[labels] == 1
    sample = np.flatnonzero(~alone)
    sample = sample[np.linspace(0, len(sample) - 1, min(len(sample), _MAX_FITTED)).astype(int)]
    noise = fit_noise(scores(sample), labels[sample], sizes)

    first = slice(_CHUNK_ROWS)
    results = []
    factor = calibrate(scores(first), labels[first]).factor
    for part in chunks_of(count):
        logits = scores(part)
        confidence = special.softmax(factor * logits, axis=1).max(axis=1)
        results.append((logits.argmax(axis=1), confidence, noise.log_odds(logits, labels[part])))
    suggested, confidence, log_odds = map(np.concatenate, zip(*results, strict=True))
    log_odds[alone] = special.logit(noise.rate)

    wrong = round(float(special.expit(log_odds).sum()))
    low, high = noise.rate_interval
    interval = (min(int(low * count), wrong), max(round(high * count), wrong))
    countable = high < _MAX_COUNTABLE_RATE and (suggested == labels)[~alone].mean() >= _MIN_AGREEMENT
    return LabelCheck(suggested, confidence, log_odds, wrong, interval, bool(countable))


def _with_ngrams(
    scores: Callable[[Selection], np.ndarray], ngrams: sparse.csr_array, labels: np.ndarray, classes: int
) -> Callable[[Selection], np.ndarray]:
    """Where the features are weak, blends their scores with those of n-grams fitted without each fold."""
    count = len(labels)
    first = slice(_MAX_FITTED)
    if count < FOLDS or (scores(first).argmax(axis=1) == labels[first]).mean() > _STRONG_AGREEMENT:
        return scores
    problem = Problem(np.zeros((count, 1), np.float32), labels, classes, 1, ngrams=ngrams)
    others = np.empty((count, classes), np.float32)
    for number in range(FOLDS):
        fold = np.arange(count) % FOLDS == number
        (head,) = NGRAMS.fit(problem.only(~fold), NGRAMS.grid)
        others[fold] = logits_of(head, problem.only(fold))

    def blend(share: float, part: Selection) -> np.ndarray:
        return share * others[part] + (1 - share) * scores(part)

    best = min((0, 0.5, 0.75, 1), key=lambda share: calibrate(blend(share, first), labels[first]).score.loss)
    return functools.partial(blend, best)


def chunks_of(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, count, _CHUNK_ROWS)]


def leave_one_out(vectors: UnitVectors, memberships: sparse.csr_array) -> Callable[[Selection], np.ndarray]:
    """Returns a function from some rows to their scores for each class.

    The classifier is ridge regression fitted on all other examples. A closed form gives every such fit at
    once, so the folds cost nothing however many classes there are.
    """
    width = vectors.shape[1] + 1

    def rows(part: Selection) -> tuple[np.ndarray, np.ndarray]:
        targets = memberships[part].toarray()
        return np.c_[vectors[part].astype(np.float64), np.ones(len(targets))], targets

    gram = np.eye(width)
    totals = np.zeros((width, memberships.shape[1]))
    for inputs, targets in map(rows, chunks_of(len(vectors))):
        gram += inputs.T @ inputs
        totals += inputs.T @ targets
    inverse = np.linalg.inv(gram)
    weights = inverse @ totals

    def scores(part: Selection) -> np.ndarray:
        inputs, targets = rows(part)
        leverage = np.sum(inputs @ inverse * inputs, axis=1, keepdims=True)
        return (inputs @ weights - leverage * targets) / (1 - leverage)

    return scores


def likeliest_missing(vectors: UnitVectors, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each example the likeliest label that it lacks, and that label's probability.

    That is how often examples like it have the label, judged by all the others. It is 0 if none is lacking.
    """
    count, classes = labels.shape
    scores = leave_one_out(vectors, MULTI_LABEL.memberships(labels, classes))
    sample = np.linspace(0, count - 1, min(count, validation_limit(classes))).astype(int)
    calibration = label_thresholds.calibrate(scores(sample), labels[sample], MICRO_F1)
    suggestions = []
    for part in chunks_of(count):
        lacking = np.where(labels[part], 0, special.expit(calibration.apply(scores(part))))
        suggestions.append((lacking.argmax(axis=1), lacking.max(axis=1)))
    suggested, probabilities = map(np.concatenate, zip(*suggestions, strict=True))
    return suggested, probabilities
