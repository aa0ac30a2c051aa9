"""--target-precision and --class-precision: what is asked, and whether the data could show it at all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from regraft.data.accounting import Account
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import SPLITS, TRAIN, VALIDATION
from regraft.data.tables.labels import normalised
from regraft.errors import RegraftError, join_first
from regraft.evaluation.abstention import answers_needed
from regraft.model_card import Abstention, Lineage, ModelCard
from regraft.objectives import objective_for
from regraft.objectives.calibration import validation_limit
from regraft.records.manifest import NONE_VALIDATION, Manifest, ShardedDocument
from regraft.settings.classifier import TargetOptions

# The group of an example that the starting model was trained on, and which so shows nothing.
KNOWN = -1
# The targets that a refusal may offer, falling.
OFFERS = [n / 10_000 for n in (*range(9999, 9990, -1), *range(9990, 9800, -10), *range(9800, 4999, -100))]


@dataclass(frozen=True)
class Targets:
    """What a model's thresholds are to show. With neither, they only keep out strangers."""

    overall: float | None  # for the classes that have none of their own
    by_class: Mapping[str, float]

    @classmethod
    def asked(cls, options: TargetOptions, labels: Sequence[str]) -> Self:
        by_class = {normalised(name): target for name, target in options.class_targets().items()}
        if unknown := join_first(name for name in by_class if name not in labels):
            raise RegraftError(
                f"--class-precision names {unknown}. The classes are: {join_first(labels, 20)}."
            )
        return cls(options.target_precision, by_class)

    @classmethod
    def of(cls, options: TargetOptions, data: ShardedDocument) -> Self | None:
        """Returns those of a run, or None if its model is always to answer."""
        targets = cls.asked(options, data.labels)
        return targets if targets.highest or NONE_VALIDATION in data.splits else None

    @property
    def highest(self) -> float:
        return max([self.overall or 0, *self.by_class.values()])

    def are_shown_by(self, rules: Sequence[Abstention]) -> bool:
        own = {rule.label: rule.target_precision for rule in rules if rule.label}
        shared = {rule.target_precision for rule in rules if not rule.label}
        return bool(rules) and own == self.by_class and shared <= {self.overall}


def group_numbers(
    examples: ExampleIndex, split: str, positions: Iterable[int], lineage: Lineage
) -> np.ndarray:
    """Numbers the groups of some examples of a split, but for those that an ancestor was trained on."""
    wanted = set(positions)
    pairs = zip(examples.digests(split), examples.group_keys(split) or examples.digests(split), strict=True)
    digests, keys = zip(*(pair for position, pair in enumerate(pairs) if position in wanted), strict=True)
    known = set(digests).intersection(lineage.trained())
    numbers = np.unique(keys, return_inverse=True)[1]
    return np.where(np.isin(numbers, numbers[[digest in known for digest in digests]]), KNOWN, numbers)


def count_groups(groups: np.ndarray) -> int:
    return len(np.unique(groups[groups != KNOWN]))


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
        highest = next((offer for offer in OFFERS if self.could_show(offer)), 0)
        offer = f"lower the target: these can show {highest:g} at most" if highest else "give no target"
        return RegraftError(
            f"The data cannot show --target-precision {target:g}: {self.lack(target, splits)}.\n"
            f"Add {splits} examples, or {offer}."
        )


def refuse_too_few(records: str, options: TargetOptions, has_head: bool) -> None:
    """Raises if no model could show a target with these records. Only a head can use the train split."""
    manifest = Manifest.read(records)
    examples = ExampleIndex.read(records)
    splits = _showing(manifest, has_head)
    keys = (key for split in splits for key in examples.group_keys(split) or examples.digests(split))
    sizes = {
        name: sum(manifest.splits[split].per_label.get(name, 0) for split in splits)
        for name in manifest.labels
    }
    _refuse_too_few(
        Targets.asked(options, manifest.labels), splits, keys, sizes, label_counts(manifest, *splits)
    )


def refuse_too_few_rows(account: Account, options: TargetOptions, has_head: bool) -> None:
    """Raises as `refuse_too_few` would, for data whose records are not written."""
    splits = _showing(account, has_head)
    links = account.separation.links
    keys = (
        row.group or links.get(row.digest, row.digest) for split in splits for row in account.splits[split]
    )
    sizes = {name: sum(account.totals[split].per_label[name] for split in splits) for name in account.labels}
    per_label = {name: sizes[name] for name in objective_for(account).thresholded(account.labels)}
    _refuse_too_few(Targets.asked(options, account.labels), splits, keys, sizes, per_label)


def _showing(data: Manifest | Account, has_head: bool) -> Sequence[str]:
    if data.cross_validated and not data.tested_apart:
        return SPLITS
    return [TRAIN, VALIDATION] if has_head else [VALIDATION]


def _refuse_too_few(
    targets: Targets,
    splits: Sequence[str],
    keys: Iterable[str],
    sizes: dict[str, int],
    per_label: dict[str, int],
) -> None:
    """`sizes` has every class, and `per_label` those that have a threshold each."""
    named = "labelled" if splits == SPLITS else " and ".join(splits)
    for name, own in targets.by_class.items():
        if sizes[name] < (needed := answers_needed(own, len(targets.by_class))):
            raise RegraftError(
                f"The data cannot show --class-precision {name}={own:g}: even with no mistake, it takes "
                f"{needed:,} {named} examples of that class, and there are {sizes[name]:,}.\n"
                "Add some, or lower its target."
            )
    if not (target := targets.overall):
        return
    per_label = {name: size for name, size in per_label.items() if name not in targets.by_class}
    limit = validation_limit(len(sizes))
    tests = len(per_label) or 1
    if answers_needed(target, tests) > limit:
        highest = next(offer for offer in OFFERS if answers_needed(offer, tests) <= limit)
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
        raise counts.refusal(target, named)


def coverage(rules: Sequence[Abstention]) -> float:
    """Returns how many answers that meet a target an example gets, on average."""
    return sum(rule.answered / rule.examples for rule in rules if rule.target_precision)


def shown_by(card: ModelCard, manifest: Manifest) -> list[Abstention]:
    """Returns a model's thresholds, if they were shown to hold on these very records."""
    is_same_data = card.made_from.data_fingerprint == manifest.fingerprint
    return card.rules if is_same_data and all(rule.is_floor for rule in card.rules) else []


def share_of_strangers(data: ShardedDocument) -> float:
    """Returns the share of the examples outside the test split that are out of scope."""
    strangers = data.splits[NONE_VALIDATION].records
    return strangers / (strangers + data.splits[TRAIN].records + data.splits[VALIDATION].records)
