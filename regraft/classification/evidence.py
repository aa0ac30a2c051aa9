"""Chooses a classifier's thresholds by held-out examples, and says what is lacking if they show no target."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regraft.classification.precision_target import KNOWN, OFFERS, Supply, count_groups
from regraft.errors import RegraftError, join_first, plural
from regraft.evaluation import scope
from regraft.evaluation.abstention import Answers, against_strangers, answers_needed
from regraft.evaluation.scope import Scope, Subspaces
from regraft.model_card import Abstention
from regraft.objectives.classifier import ClassifierObjective

# A refusal estimates the examples needed, up to so many times those that there are.
_MOST_TIMES = 20
# Strangers beyond this share would have a model refuse most of what it knows.
_MOST_STRANGERS = 0.5


class Part(NamedTuple):
    """Some examples, with the calibrated logits of a model that was not trained on them."""

    logits: np.ndarray
    targets: np.ndarray
    groups: np.ndarray  # their `group_numbers`
    distances: np.ndarray | None = None  # from `Subspaces` that they are no part of, for a model with a scope

    def signals(self) -> np.ndarray:
        assert self.distances is not None
        return scope.signals(self.logits, self.distances)

    def only(self, chosen: np.ndarray | slice) -> "Part":
        distances = None if self.distances is None else self.distances[chosen]
        return Part(self.logits[chosen], self.targets[chosen], self.groups[chosen], distances)


def _joined(parts: Sequence[Part]) -> Part:
    return Part(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True) if arrays[0] is not None))


class Strangers(NamedTuple):
    """Examples that are out of scope."""

    logits: np.ndarray
    features: np.ndarray
    share: float  # theirs of all the data that tunes the model, with that in scope


class Evidence:
    """What held-out examples show of a classifier's precision.

    Args:
        objective: For one label or for several.
        labels: Their names.
        validation: From the model itself.
        folds: From heads that stand in for it, each on the training examples that it was fitted without.
        has_known: Whether training examples were left out, as the starting model was trained on them.
        is_all_data: Whether `validation` is every example, each predicted from the other folds.
        by_class: The targets of the classes that have their own.
        subspaces: The model's, if it is to have a scope.
        strangers: They tune that scope, and every answer to one is a mistake. Without them, each held-out
            example stands in for one, as if its class had been left out.

    Attributes:
        scope: The thresholds are for probabilities that it has scaled.
    """

    def __init__(
        self,
        objective: ClassifierObjective,
        labels: Sequence[str],
        validation: Part,
        folds: Sequence[Part] = (),
        *,
        has_known: bool = False,
        is_all_data: bool = False,
        by_class: Mapping[str, float] | None = None,
        subspaces: Subspaces | None = None,
        strangers: Strangers | None = None,
    ) -> None:
        self._remedy = "Add data" if folds or is_all_data else "Add validation examples"
        self._objective = objective
        self._validation = validation
        self._labels = objective.thresholded(labels)
        self._by_class = by_class or {}
        self._apart = list(map(list(labels).index, self._by_class))
        self._columns = self._labels or ["", *self._by_class]
        self._has_known = has_known or KNOWN in validation.groups
        # Each split numbers its groups from 0.
        later = [fold._replace(groups=fold.groups + len(validation.groups)) for fold in folds]
        every = _joined([validation, *later])
        self._examples = int((every.groups != KNOWN).sum())
        self.scope: Scope | None = None
        self._strangers: Part | None = None
        self._share = min(strangers.share, _MOST_STRANGERS) if strangers else scope.ASSUMED_SHARE
        self._least = 0.0
        if subspaces and self._examples:
            self._fit_scope(subspaces, every.only(every.groups != KNOWN), strangers)
        self._usual = objective.usual_thresholds(*every[:2]) or [self._least] * len(self._columns)
        self._validation_only = self._answers(validation)
        self._all = self._answers(every) if folds else self._validation_only

    def _fit_scope(self, subspaces: Subspaces, known: Part, strangers: Strangers | None) -> None:
        assert known.distances is not None
        if strangers:
            targets = np.full(len(strangers.logits), -1)
            groups = known.groups.max() + 1 + np.arange(len(targets))
            distances = subspaces.distances(strangers.features, targets)
            self._strangers = Part(strangers.logits, targets, groups, distances)
            theirs = self._strangers.signals()
        else:
            theirs = scope.without_own_class(known.logits, known.targets, known.distances)
        ours = known.signals()
        self.scope = fitted = Scope.fit(subspaces, ours, theirs, self._share)
        self._least = against_strangers(fitted.confidence(ours), fitted.confidence(theirs), self._share)

    def _answers(self, part: Part) -> list[Answers]:
        part = part.only(part.groups != KNOWN)
        if not len(part.groups):
            return []
        if self._strangers:
            count = math.ceil(len(part.groups) * self._share / (1 - self._share))
            part = _joined([part, self._strangers.only(slice(count))])
        confidence, correct = self._objective.answers(part.logits, part.targets, self._apart)
        if self.scope:
            confidence = confidence * self.scope.chance(part.signals())[:, None]
        columns = zip(confidence.T, correct.T, strict=True)
        return [Answers(*column, part.groups, tests=correct.shape[1]) for column in columns]

    def _targets(self, overall: float | None) -> list[float | None]:
        return [self._by_class.get(name, overall) for name in self._columns]

    def _trusted(self, overall: float | None) -> list[Answers]:
        """Returns each threshold's answers: all, or only the model's own if those refute the rest."""
        if not self._validation_only:
            return self._all
        return [
            validation
            if target and pooled.shows(target) and validation.refutes(pooled.choose(target))
            else pooled
            for validation, pooled, target in zip(
                self._validation_only, self._all, self._targets(overall), strict=True
            )
        ]

    def _short(self, overall: float | None) -> dict[int, float]:
        """Returns the targets that are not shown, by their thresholds' numbers."""
        pairs = enumerate(zip(self._trusted(overall), self._targets(overall), strict=False))
        return {n: target for n, (answers, target) in pairs if target and not answers.shows(target)}

    def rules(self, overall: float | None) -> list[Abstention]:
        """Returns the thresholds that show a target and the classes' own. It is empty if any is lacking."""
        if self._short(overall):
            return []
        rules = []
        for answers, target, name, usual in zip(
            self._trusted(overall), self._targets(overall), self._columns, self._usual, strict=False
        ):
            rule = answers.choose(target, self._least) if target else answers.at(usual)
            rules.append(rule.model_copy(update={"label": name}) if name in self._by_class else rule)
        return rules

    def highest(self, below: float | None) -> float:
        """Returns the highest round target that it shows, or 0."""
        return next((offer for offer in OFFERS if offer < (below or 0) and self.rules(offer)), 0)

    def validation_could_show(self, overall: float | None) -> bool:
        _, targets, groups, _ = self._validation
        per_label = dict(zip(self._labels, targets.sum(axis=0).tolist(), strict=True)) if self._labels else {}
        return Supply(count_groups(groups), per_label).could_show(
            overall or min(self._by_class.values(), default=0.5)
        )

    def describe(self, rules: Sequence[Abstention]) -> str:
        if self._labels:
            return "Each label's threshold shows its target precision"
        own = "".join(f" ({rule.threshold:.4f} for {rule.label})" for rule in rules[1:])
        answered = sum(rule.answered for rule in rules)
        mistakes = sum(rule.mistakes for rule in rules)
        return (
            f"Abstains below a confidence of {rules[0].threshold:.4f}{own}: it answers {answered:,} of "
            f"{rules[0].examples:,} held-out examples, {mistakes:,} of them wrongly"
        )

    def refusal(self, overall: float | None, shown_otherwise: float = 0) -> RegraftError:
        """Says why a target is not shown. The run may have another model, which shows a lower one."""
        trusted = self._trusted(overall)
        short = self._short(overall)
        if (own := next((n for n in short if self._columns[n] in self._by_class), None)) is not None:
            name = self._columns[own]
            short = {own: short[own]}
            flag = f"--class-precision {name}="
            target = short[own]
            highest = next((offer for offer in OFFERS if offer < target and trusted[own].shows(offer)), 0)
        else:
            flag = "--target-precision "
            target = overall or max(self._by_class.values(), default=0.5)
            highest = max(self.highest(target), shown_otherwise)
        labels = (
            f" for {join_first(self._labels[n] for n in short)}"
            if self._labels and short and own is None
            else ""
        )
        cause, remedy = self._why(trusted, short, target)
        offer = f"give {flag}{highest:g}, the highest that it shows" if highest else "give no target"
        return RegraftError(
            f"The data cannot show {flag}{target:g}{labels} with its "
            f"{plural(self._examples, 'held-out example')}. {cause}\n{remedy}, or {offer}."
        )

    def _why(self, trusted: Sequence[Answers], short: Mapping[int, float], target: float) -> tuple[str, str]:
        """Returns the cause and the remedy."""
        scales = (scale for scale in np.geomspace(1.1, _MOST_TIMES, 30) if short)
        scale = next((s for s in scales if all(trusted[n].shows(target, s) for n in short)), 0)
        if any(trusted[n] is not self._all[n] for n in short):
            cause = (
                "The model does worse on validation data than on held-out training data, so only that counts."
            )
            remedy = "Train on data like the validation data, or add to that"
        elif scale or not trusted:
            needed = _rounded_up(scale * self._examples or answers_needed(target, len(self._columns)))
            cause = f"At this model's rate of mistakes, it takes about {needed:,}."
            remedy = self._remedy
        else:
            cause = f"Even its surest answers are wrong too often for {_MOST_TIMES} times as many to show it."
            remedy = "Correct any wrong labels, or try a stronger --model"
        return (
            cause + " Examples that the starting model was trained on do not count." * self._has_known,
            remedy,
        )


def _rounded_up(count: float) -> int:
    step = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step
