"""The confidence below which a classifier abstains, and what that does to precision and coverage."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from regraft.evaluation.intervals import wilson
from regraft.model_card import Abstention, Decisions

# Every threshold is tried, so the one that first shows the target must pass a stricter test than the rest.
_SEARCH_LEVEL = 0.01
_WALK_LEVEL = 0.025
_CURVE_POINTS = 100
_LEAST_SURE = 0.01


class Answers:
    """A model's answers to examples that it was not trained on, counted at each threshold.

    Args:
        confidence: One for each example.
        correct: Whether its answer is right.
        groups: A number for each example. Those with one number may all be wrong together.
        tests: How many thresholds must hold at once, as those of several labels must.
    """

    def __init__(
        self, confidence: np.ndarray, correct: np.ndarray, groups: np.ndarray, tests: int = 1
    ) -> None:
        self._tests = tests
        # As a stored model computes it, in which the surest answers may tie.
        confidence = confidence.astype(np.float32)
        self._levels, self._answered, self._mistakes = _cuts(confidence, correct)
        # Kish's effective sample size: what each answer is worth, if a group is one piece of evidence.
        squares = np.cumsum(2 * _earlier_in_group(groups[np.argsort(-confidence, kind="stable")]) + 1)
        self._worth = self._answered / squares[self._answered - 1]

    def _p_values(self, target: float, scale: float = 1) -> np.ndarray:
        """Returns for each threshold the chance of so few mistakes, if its precision were only the target."""
        p_values = np.ones(len(self._levels))
        hopeful = self._mistakes < (1 - target) * self._answered
        worth = scale * self._worth[hopeful]
        wrong = self._mistakes[hopeful] * worth
        # The exact binomial test, in the form that takes fractions.
        p_values[hopeful] = scipy.special.betainc(self._answered[hopeful] * worth - wrong, wrong + 1, target)
        return p_values * self._tests

    def shows(self, target: float, scale: float = 1) -> bool:
        """Tells whether some threshold shows a precision, or would with `scale` times these answers."""
        return bool((self._p_values(target, scale) <= _SEARCH_LEVEL).any())

    def choose(self, target: float, least: float = 0) -> Abstention:
        """Finds the lowest threshold that `shows` a target, and lowers it for as long as that still holds."""
        p_values = self._p_values(target)
        start = np.flatnonzero(p_values <= _SEARCH_LEVEL)[-1]
        cut = start + np.argmax(np.r_[p_values[start + 1 :], 1] > _WALK_LEVEL)
        # Half-way to the next example, so that another machine's last digits move none across.
        below = np.r_[self._levels, self._levels[-1] * (1 - 1e-3)][cut + 1]
        return self.at(max(float(self._levels[cut] + below) / 2, least), target)

    def at(self, threshold: float, target: float | None = None) -> Abstention:
        """Counts the answers at a threshold, which has shown any `target`."""
        cuts = np.count_nonzero(self._levels >= threshold)
        return Abstention(
            target_precision=target,
            threshold=threshold,
            is_shown=True,
            is_floor=True,
            examples=int(self._answered[-1]),
            answered=int(np.r_[0, self._answered][cuts]),
            mistakes=int(np.r_[0, self._mistakes][cuts]),
        )

    def refutes(self, chosen: Abstention) -> bool:
        """Tells whether these answers fall significantly short of the target, at a threshold from others."""
        cut = np.count_nonzero(self._levels >= chosen.threshold) - 1
        if cut < 0 or not (self._mistakes[cut] and chosen.target_precision):
            return False
        wrong = self._mistakes[cut] * self._worth[cut]
        right = self._answered[cut] * self._worth[cut] - wrong
        chance = scipy.special.betainc(wrong, right + 1, 1 - chosen.target_precision)
        return bool(chance * self._tests <= _WALK_LEVEL)


def against_strangers(known: np.ndarray, strangers: np.ndarray, share: float) -> float:
    """Returns the threshold that errs least in telling two kinds of input apart, by their confidence.

    `share` is that of the strangers. It is never below the least sure hundredth of the known ones.
    """
    levels = np.unique(np.r_[known, strangers])
    refused = np.searchsorted(np.sort(known), levels) / len(known)
    answered = 1 - np.searchsorted(np.sort(strangers), levels) / len(strangers)
    best = int(np.argmin((1 - share) * refused + share * answered))
    halfway = levels[max(best - 1, 0) : best + 1].mean()
    return float(max(halfway, np.quantile(known, _LEAST_SURE, method="lower")) * (1 - 1e-3))


def answers_needed(target: float, tests: int = 1) -> int:
    """Returns the fewest independent answers that show a precision, which they do if all are right."""
    return math.ceil(math.log(_SEARCH_LEVEL / tests) / math.log(target))


def _cuts(confidence: Any, correct: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each distinct confidence, falling, with the answers at or above it and the mistakes in them."""
    order = np.argsort(-np.asarray(confidence, float), kind="stable")
    ranked = np.asarray(confidence, float)[order]
    last = np.flatnonzero(np.r_[ranked[1:] < ranked[:-1], True])
    return ranked[last], last + 1, np.cumsum(~np.asarray(correct, bool)[order])[last]


def _earlier_in_group(groups: np.ndarray) -> np.ndarray:
    """Counts, for each example, those before it that are of its group."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty(len(groups), np.int64)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts


class Given(NamedTuple):
    """What a model made of one labelled example."""

    label: str  # its likeliest class
    confidence: float
    is_right: bool
    is_answered: bool


def measure(rules: Decisions, known: Sequence[Given], strangers: Sequence[Given]) -> dict[str, Any]:
    """Returns metrics.json's `abstention`: how the stored thresholds do on other examples."""

    def precision_of(rule: Abstention, given: Iterable[Given]) -> dict[str, Any]:
        kept = [one.is_right for one in given if one.is_answered]
        precision = sum(kept) / len(kept) if kept else None
        low, high = (None, None) if precision is None else wilson(precision, len(kept))
        figures = {
            "answered": len(kept),
            "precision": precision,
            "precision_low": low,
            "precision_high": high,
        }
        return rule.model_dump(include={"target_precision", "threshold"}) | figures

    assert rules.abstention
    every = [*known, *strangers]
    measured = precision_of(rules.abstention, every)
    measured["coverage"] = sum(one.is_answered for one in known) / len(known)
    if rules.label_targets:
        measured["per_class"] = {
            rule.label: precision_of(rule, (one for one in every if one.label == rule.label))
            for rule in rules.label_targets
        }
    return measured


def recall_of(strangers: Sequence[Given]) -> dict[str, Any]:
    """Returns metrics.json's `none`: on how many of the examples that are out of scope the model abstains."""
    recall = sum(not one.is_answered for one in strangers) / len(strangers)
    low, high = wilson(recall, len(strangers))
    return {"examples": len(strangers), "recall": recall, "recall_low": low, "recall_high": high}


def summary(measured: dict[str, Any]) -> str:
    if not measured["answered"]:
        return "abstains on all of them"
    return f"answers {measured['coverage']:.1%} with a precision of {measured['precision']:.1%}"


def curve(confidence: Sequence[float], correct: Sequence[bool]) -> list[tuple[float, float, float]]:
    """Returns points of threshold, coverage and precision, with the coverage rising to 1."""
    levels, answered, mistakes = _cuts(confidence, correct)
    picked = np.unique(np.linspace(0, len(levels) - 1, _CURVE_POINTS).round().astype(int))
    columns = levels, answered / len(confidence), 1 - mistakes / answered
    return list(zip(*(column[picked].round(6).tolist() for column in columns), strict=True))
