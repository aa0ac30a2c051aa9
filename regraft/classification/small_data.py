"""Small data: a head is scored by cross-validation, and then fitted on every example."""

from collections.abc import Sequence

import numpy as np

from regraft.classification import head_evidence
from regraft.classification.evidence import Evidence, Part
from regraft.classification.features import Features
from regraft.classification.heads.cross_validation import CrossValidated
from regraft.classification.heads.problem import Problem
from regraft.classification.precision_target import Targets
from regraft.data import separation
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import SPLITS
from regraft.evaluation.intervals import wilson
from regraft.evaluation.reference import Observations
from regraft.evaluation.scope import Scope
from regraft.model_card import Abstention, Decisions, Epoch
from regraft.objectives.folds import Folds
from regraft.records.manifest import Manifest
from regraft.settings.classifier import TargetOptions


def may_fine_tune(data: Manifest | Features, options: TargetOptions) -> bool:
    """Tells whether the splits could choose and score a trained network, and show any target precision.

    With a list of classes, small data needs their names, which only a frozen network shares features with.
    """
    if not data.cross_validated:
        return True
    reading = data.reading if isinstance(data, Manifest) else data.made_from.reading
    has_splits = all(data.splits[name].records for name in SPLITS)
    return has_splits and not (reading.classes or Targets.of(options, data))


def beats_the_head(history: Sequence[Epoch], best_epoch: int, examples: int) -> bool:
    """Tells whether an epoch is worth the held-out examples, which the head would otherwise learn from."""
    scores = {epoch.epoch: epoch.validation.value for epoch in history}
    return scores[best_epoch] > wilson(scores[0], examples)[1]


def inseparable(examples: ExampleIndex, split: str) -> np.ndarray:
    """Numbers the examples, alike where a group or a twin ties them."""
    keys = separation.inseparable(
        ((one.digest, one.group) for one in examples.examples(split)), examples.links
    )
    return np.unique(keys, return_inverse=True)[1]


class Folded:
    """The thresholds and the reference of a head that was cross-validated, and its folds' predictions.

    Attributes:
        targets: What the thresholds are to show, if it is to have any.
    """

    def __init__(
        self,
        result: CrossValidated,
        pool: Problem,
        labels: Sequence[str],
        groups: np.ndarray,
        targets: Targets | None,
    ) -> None:
        self._result = result
        self._seen = head_evidence.as_seen(pool, result.choice)
        self._labels = labels
        self.targets = targets
        self._subspaces = head_evidence.subspaces_of(self._seen) if targets else None
        distances = head_evidence.distances_by_folds(self._seen, result.fold_of) if targets else None
        self._every = Part(result.logits, pool.labels, groups, distances)

    def evidence(self, part: Part | None = None) -> Evidence | None:
        if not self.targets:
            return None
        return Evidence(
            self._seen.objective,
            self._labels,
            part or self._every,
            is_all_data=True,
            by_class=self.targets.by_class,
            subspaces=self._subspaces,
        )

    def observe(self, rules: Sequence[Abstention], scope: Scope | None) -> Observations:
        """Keeps one fold out of the reference, to show how unfamiliar a new example is."""
        folds = self._result.fold_of
        vectors = self._seen.vectors[:]
        logits, targets, _, distances = self._every.only(np.argsort(folds, kind="stable"))
        features = vectors[folds > 0], vectors[folds == 0]
        return self._seen.objective.observe(features, logits, targets, rules).scoped(scope, logits, distances)

    def stored(self, digests: Sequence[str]) -> Folds:
        """Returns each fold's predictions, with thresholds that were chosen without it."""
        decisions = []
        predictions = dict[str, tuple[int, str]]()
        for number, fold in enumerate(self._result.folds):
            own = self._result.fold_of == number
            decided, scope = self._decide(self._every.only(~own)._replace(logits=fold.others))
            decisions.append(decided)
            probabilities = self._seen.objective.probabilities(fold.held_out)
            if scope:
                held_out = self._every.only(own)._replace(logits=fold.held_out)
                probabilities *= scope.chance(held_out.signals())[:, None]
            rows = zip(np.flatnonzero(own).tolist(), probabilities, strict=True)
            predictions |= {digests[position]: (number, Folds.packed(row)) for position, row in rows}
        return Folds(
            decisions=decisions, gain=self._result.gain, predictions=dict(sorted(predictions.items()))
        )

    def _decide(self, rest: Part) -> tuple[Decisions, Scope | None]:
        rules = list[Abstention]()
        if (evidence := self.evidence(rest)) and self.targets:
            # With fewer examples than the model has, a fold may show only a lower target.
            target = self.targets.overall
            rules = evidence.rules(target) or evidence.rules(evidence.highest(target) or target)
        objective = self._seen.objective
        seen = objective.observe((np.zeros(0), np.zeros(0)), rest.logits, rest.targets, rules)
        decisions = Decisions.model_validate(objective.card_fields(rules, seen.thresholds))
        return decisions, evidence.scope if evidence else None
