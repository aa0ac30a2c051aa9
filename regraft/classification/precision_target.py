"""--target-precision: gathers the evidence for it, and says what is lacking where that cannot show it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft import progress
from regraft.classification.heads.head_search import Choice, held_out_logits, logits_of
from regraft.classification.heads.problem import Problem
from regraft.data.accounting import Account
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import FOLDS, SPLITS, TRAIN, VALIDATION
from regraft.errors import RegraftError, join_first, plural
from regraft.evaluation.abstention import Answers, answers_needed
from regraft.model_card import Abstention, Lineage, ModelCard
from regraft.objectives import objective_for
from regraft.objectives.calibration import validation_limit
from regraft.objectives.classifier import ClassifierObjective
from regraft.records.manifest import Manifest

# A refusal estimates the examples needed, up to so many times those that there are.
_MOST_TIMES = 20
# The group of an example that the starting model was trained on, and which so shows nothing.
_KNOWN = -1
# The targets that a refusal may offer, falling.
_OFFERS = [n / 10_000 for n in (*range(9999, 9990, -1), *range(9990, 9800, -10), *range(9800, 4999, -100))]


def group_numbers(
    examples: ExampleIndex, split: str, positions: Iterable[int], lineage: Lineage
) -> np.ndarray:
    """Numbers the groups of some examples of a split, but for those that an ancestor was trained on."""
    wanted = set(positions)
    pairs = zip(examples.digests(split), examples.group_keys(split) or examples.digests(split), strict=True)
    digests, keys = zip(*(pair for position, pair in enumerate(pairs) if position in wanted), strict=True)
    known = set(digests).intersection(lineage.trained())
    numbers = np.unique(keys, return_inverse=True)[1]
    return np.where(np.isin(numbers, numbers[[digest in known for digest in digests]]), _KNOWN, numbers)


def count_groups(groups: np.ndarray) -> int:
    return len(np.unique(groups[groups != _KNOWN]))


def label_counts(manifest: Manifest, *splits: str) -> dict[str, int]:
    """Returns the examples of each label in some splits, if each label has a threshold of its own."""
    names = objective_for(manifest).thresholded(manifest.labels)
    return {name: sum(manifest.splits[split].per_label.get(name, 0) for split in splits) for name in names}


@dataclass(frozen=True)
class Supply:
    """How many examples could speak for a target: the most that any model could show with them."""

    examples: int  # a group counts as one
    per_label: Mapping[str, int]  # with several labels, each of which must meet the target

    def _needed(self, target: float) -> int:
        return answers_needed(target, len(self.per_label) or 1)

    def could_show(self, target: float) -> bool:
        return min([self.examples, *self.per_label.values()]) >= self._needed(target)

    def lack(self, target: float, splits: str) -> str:
        """Says how many examples a target needs, and how many there are."""
        needed = self._needed(target)
        rare = sorted((count, name) for name, count in self.per_label.items() if count < needed)
        shortfall = f"there are {self.examples:,}, with each group counted as one"
        if rare and self.examples >= needed:
            shortfall = f"these have fewer: {join_first(f'{name} ({count:,})' for count, name in rare)}"
        each = " of each label" if self.per_label else ""
        return f"even with no mistake, it takes {needed:,} {splits} examples{each}, and {shortfall}"

    def refusal(self, target: float, splits: str) -> RegraftError:
        highest = next((offer for offer in _OFFERS if self.could_show(offer)), 0)
        offer = f"lower the target: these can show {highest:g} at most" if highest else "give no target"
        return RegraftError(
            f"The data cannot show --target-precision {target:g}: {self.lack(target, splits)}.\n"
            f"Add {splits} examples, or {offer}."
        )


def refuse_too_few(records: str, target: float, has_head: bool) -> None:
    """Raises if no model could show a target with these records. Only a head can use the train split."""
    manifest = Manifest.read(records)
    examples = ExampleIndex.read(records)
    splits = _showing(manifest.cross_validated, has_head)
    keys = (key for split in splits for key in examples.group_keys(split) or examples.digests(split))
    _refuse_too_few(target, splits, keys, label_counts(manifest, *splits), len(manifest.labels))


def refuse_too_few_rows(account: Account, target: float, has_head: bool) -> None:
    """Raises as `refuse_too_few` would, for data whose records are not written."""
    splits = _showing(account.cross_validated, has_head)
    links = account.separation.links
    keys = (
        row.group or links.get(row.digest, row.digest) for split in splits for row in account.splits[split]
    )
    names = objective_for(account).thresholded(account.labels)
    per_label = {name: sum(account.totals[split].per_label[name] for split in splits) for name in names}
    _refuse_too_few(target, splits, keys, per_label, len(account.labels))


def _showing(cross_validated: bool, has_head: bool) -> Sequence[str]:
    return SPLITS if cross_validated else [TRAIN, VALIDATION] if has_head else [VALIDATION]


def _refuse_too_few(
    target: float, splits: Sequence[str], keys: Iterable[str], per_label: dict[str, int], classes: int
) -> None:
    limit = validation_limit(classes)
    tests = len(per_label) or 1
    if answers_needed(target, tests) > limit:
        highest = next(offer for offer in _OFFERS if answers_needed(offer, tests) <= limit)
        raise RegraftError(
            f"--target-precision {target:g} takes {answers_needed(target, tests):,} examples to show, and a "
            f"run uses at most {limit:,}.\nLower the target, to {highest:g} at most."
        )
    groups = set[str]()
    for key in keys:
        groups.add(key)
        if len(groups) == limit:
            break
    counts = Supply(len(groups), per_label)
    if not counts.could_show(target):
        raise counts.refusal(target, "labelled" if splits == SPLITS else " and ".join(splits))


class Part(NamedTuple):
    """Some examples, with the calibrated logits of a model that was not trained on them."""

    logits: np.ndarray
    targets: np.ndarray
    groups: np.ndarray  # their `group_numbers`


class Evidence:
    """What held-out examples show of a classifier's precision.

    Args:
        objective: For one label or for several.
        labels: Their names.
        validation: From the model itself.
        folds: From heads that stand in for it, each on the training examples that it was fitted without.
        has_known: Whether training examples were left out, as the starting model was trained on them.
        is_all_data: Whether `validation` is every example, each predicted from the other folds.
    """

    def __init__(
        self,
        objective: ClassifierObjective,
        labels: Sequence[str],
        validation: Part,
        folds: Sequence[Part] = (),
        has_known: bool = False,
        is_all_data: bool = False,
    ) -> None:
        self._remedy = "Add data" if folds or is_all_data else "Add validation examples"
        self._objective = objective
        self._validation = validation
        self._labels = objective.thresholded(labels)
        self._has_known = has_known or _KNOWN in validation.groups
        self._validation_only = self._answers([validation])
        # Each split numbers its groups from 0.
        later = [fold._replace(groups=fold.groups + len(validation.groups)) for fold in folds]
        self._all = self._answers([validation, *later]) if folds else self._validation_only
        self._examples = sum(int((part.groups != _KNOWN).sum()) for part in (validation, *folds))

    def _answers(self, parts: Sequence[Part]) -> list[Answers]:
        logits, targets, groups = map(np.concatenate, zip(*parts, strict=True))
        if not (new := groups != _KNOWN).any():
            return []
        confidence, correct = self._objective.answers(logits[new], targets[new])
        columns = zip(confidence.T, correct.T, strict=True)
        return [Answers(*column, groups[new], tests=correct.shape[1]) for column in columns]

    def _trusted(self, target: float) -> list[Answers]:
        """Returns each threshold's answers: all, or only the model's own if those refute the rest."""
        if not self._validation_only:
            return self._all
        return [
            validation if pooled.shows(target) and validation.refutes(pooled.choose(target)) else pooled
            for validation, pooled in zip(self._validation_only, self._all, strict=True)
        ]

    def rules(self, target: float) -> list[Abstention]:
        """Returns the threshold that shows a target, or one for each label. It is empty if any is lacking."""
        if not all(answers.shows(target) for answers in self._all):
            return []
        trusted = self._trusted(target)
        is_shown = all(answers.shows(target) for answers in trusted)
        return [answers.choose(target) for answers in trusted] if is_shown else []

    def highest(self, below: float) -> float:
        """Returns the highest round target that it shows, or 0."""
        return next((offer for offer in _OFFERS if offer < below and self.rules(offer)), 0)

    def validation_could_show(self, target: float) -> bool:
        _, targets, groups = self._validation
        per_label = dict(zip(self._labels, targets.sum(axis=0).tolist(), strict=True)) if self._labels else {}
        return Supply(count_groups(groups), per_label).could_show(target)

    def describe(self, rules: Sequence[Abstention]) -> str:
        if self._labels:
            return f"Each label's threshold shows a precision of {rules[0].target_precision:g}"
        (rule,) = rules
        return (
            f"Abstains below a confidence of {rule.threshold:.4f}: it answers {rule.answered:,} of "
            f"{rule.examples:,} held-out examples, {rule.mistakes:,} of them wrongly"
        )

    def refusal(self, target: float, shown_otherwise: float = 0) -> RegraftError:
        """Says why a target is not shown. The run may have another model, which shows a lower one."""
        trusted = self._trusted(target)
        short = [n for n, answers in enumerate(trusted) if not answers.shows(target)]
        labels = f" for {join_first(self._labels[n] for n in short)}" if self._labels and short else ""
        scales = (scale for scale in np.geomspace(1.1, _MOST_TIMES, 30) if short)
        scale = next((s for s in scales if all(trusted[n].shows(target, s) for n in short)), 0)
        if any(trusted[n] is not self._all[n] for n in short):
            cause = (
                "The model does worse on validation data than on held-out training data, so only that counts."
            )
            remedy = "Train on data like the validation data, or add to that"
        elif scale or not trusted:
            needed = _rounded_up(scale * self._examples or answers_needed(target, len(self._labels) or 1))
            cause = f"At this model's rate of mistakes, it takes about {needed:,}."
            remedy = self._remedy
        else:
            cause = f"Even its surest answers are wrong too often for {_MOST_TIMES} times as many to show it."
            remedy = "Correct any wrong labels, or try a stronger --model"
        if self._has_known:
            cause += " Examples that the starting model was trained on do not count."
        highest = max(self.highest(target), shown_otherwise)
        offer = (
            f"give --target-precision {highest:g}, the highest that it shows" if highest else "give no target"
        )
        return RegraftError(
            f"The data cannot show --target-precision {target:g}{labels} with its "
            f"{plural(self._examples, 'held-out example')}. {cause}\n{remedy}, or {offer}."
        )


def _rounded_up(count: float) -> int:
    step = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / step) * step


def of_head(
    choice: Choice,
    train: Problem,
    validation: Problem,
    labels: Sequence[str],
    train_groups: np.ndarray | None,
    validation_groups: np.ndarray,
) -> Evidence:
    """Returns a head's evidence: its own on the validation split, and out of fold on the train split.

    A fold's head has fewer examples than the chosen one, and so if anything understates it.
    """
    validation_part = Part(logits_of(choice.head, validation), validation.labels, validation_groups)
    groups = np.full(len(train.labels), _KNOWN) if train_groups is None else train_groups
    folds = list[Part]()
    room = validation_limit(train.classes) - len(validation.labels)
    with progress.meter("Holding out folds", FOLDS):
        for number in range(FOLDS):
            fold = (groups != _KNOWN) & (groups % FOLDS == number)
            if room > 0 and 0 < fold.sum() < len(fold):
                logits = held_out_logits(choice, train, validation, fold)
                folds.append(Part(logits[:room], train.labels[fold][:room], groups[fold][:room]))
                room -= len(logits)
            progress.advance()
    has_known = train_groups is not None and _KNOWN in train_groups
    return Evidence(train.objective, labels, validation_part, folds, has_known)


def coverage(rules: Sequence[Abstention]) -> float:
    """Returns how many answers an example gets, on average."""
    return sum(rule.answered / rule.examples for rule in rules)


def shown_by(card: ModelCard, manifest: Manifest) -> list[Abstention]:
    """Returns a model's thresholds, if they were shown to hold on these very records."""
    is_same_data = card.made_from.data_fingerprint == manifest.fingerprint
    return card.rules if is_same_data and all(rule.is_floor for rule in card.rules) else []
