"""Small data: a head is scored by cross-validation, and then fitted on every example."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regraft.classification.heads.cross_validation import CrossValidated, Fold
from regraft.classification.heads.problem import Problem
from regraft.classification.precision_target import Evidence, Part
from regraft.data import separation
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import SPLITS
from regraft.evaluation.intervals import wilson
from regraft.evaluation.reference import Observations
from regraft.model_card import Abstention, Epoch
from regraft.objectives.folds import Decisions, Folds
from regraft.records.manifest import ShardedDocument


def may_fine_tune(data: ShardedDocument, target: float | None) -> bool:
    """Tells whether the splits could choose and score a trained network, and show any target precision."""
    return not (data.cross_validated and (target or not all(data.splits[name].records for name in SPLITS)))


def beats_the_head(history: Sequence[Epoch], best_epoch: int, examples: int) -> bool:
    """Tells whether an epoch is worth the held-out examples, which the head would otherwise learn from."""
    scores = {epoch.epoch: epoch.validation.value for epoch in history}
    return scores[best_epoch] > wilson(scores[0], examples)[1]


def inseparable(examples: ExampleIndex) -> np.ndarray:
    """Numbers the examples, alike where a group or a twin ties them."""
    keys = separation.inseparable(((one.digest, one.group) for one in examples.examples()), examples.links)
    return np.unique(keys, return_inverse=True)[1]


def evidence_of(pool: Problem, logits: np.ndarray, labels: Sequence[str], groups: np.ndarray) -> Evidence:
    return Evidence(pool.objective, labels, Part(logits, pool.labels, groups), is_all_data=True)


def observe(result: CrossValidated, pool: Problem, rules: Sequence[Abstention]) -> Observations:
    """Keeps one fold out of the reference, to show how unfamiliar a new example is."""
    folds = result.fold_of
    vectors = pool.last_block().vectors[:]
    order = np.argsort(folds, kind="stable")
    features = vectors[folds > 0], vectors[folds == 0]
    return pool.objective.observe(features, result.logits[order], pool.labels[order], rules)


def stored(
    result: CrossValidated,
    pool: Problem,
    labels: Sequence[str],
    groups: np.ndarray,
    digests: Sequence[str],
    target: float | None,
) -> Folds:
    """Returns each fold's predictions, with thresholds that were chosen without it."""
    decisions = []
    predictions = dict[str, tuple[int, str]]()
    for number, fold in enumerate(result.folds):
        rest = result.fold_of != number
        decisions.append(
            _decisions(fold, replace(pool, labels=pool.labels[rest]), labels, groups[rest], target)
        )
        rows = zip(np.flatnonzero(~rest).tolist(), pool.objective.probabilities(fold.held_out), strict=True)
        predictions |= {digests[position]: (number, Folds.packed(row)) for position, row in rows}
    return Folds(decisions=decisions, gain=result.gain, predictions=dict(sorted(predictions.items())))


def _decisions(
    fold: Fold, rest: Problem, labels: Sequence[str], groups: np.ndarray, target: float | None
) -> Decisions:
    rules = list[Abstention]()
    if target:
        # With fewer examples than the model has, a fold may show only a lower target.
        evidence = evidence_of(rest, fold.others, labels, groups)
        rules = evidence.rules(target) or evidence.rules(evidence.highest(target) or target)
    seen = rest.objective.observe((np.zeros(0), np.zeros(0)), fold.others, rest.labels, rules)
    return Decisions.model_validate(rest.objective.card_fields(rules, seen.thresholds))
