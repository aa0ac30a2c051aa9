"""Simulates runs with --target-precision, to measure how often the target holds. It needs no data.

    python benchmarks/precision_floor.py [--runs 1000] [--only TEXT]

Each run has 2,500 examples, split 80/10/10. Its true precision is that on 100,000 new ones.
"""

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regraft.classification import head_evidence, precision_target
from regraft.classification.evidence import Evidence, Part
from regraft.classification.heads.head_search import choose_head
from regraft.classification.heads.problem import Problem
from regraft.objectives.single_label import SingleLabel

TARGETS = (0.95, 0.99)
TRAIN, VALIDATION, POPULATION = 2000, 250, 100_000
CLASSES, WIDTH, EPOCHS, GROUP = 5, 32, 5, 4
# A true class's lead in logits. With a variance of twice the mean, they are calibrated, and 94% right.
MARGIN, SPREAD = 5, 10**0.5
NAMES = [f"class {n}" for n in range(CLASSES)]


class Model(NamedTuple):
    evidence: Evidence
    # On the population, with a column for each threshold.
    confidence: np.ndarray
    correct: np.ndarray


def made_up(rng: np.random.Generator, examples: int, slips: float = 0, sharpness: float = 1) -> Model:
    """A model that is calibrated, but for `slips` at any confidence and sharpened logits."""

    def draw(count: int) -> Part:
        logits = rng.normal(MARGIN, SPREAD, count)
        labels = rng.random(count) >= slips
        return Part(np.c_[np.zeros(count), sharpness * logits], labels.astype(int), np.arange(count))

    objective = SingleLabel()
    return Model(Evidence(objective, NAMES, draw(examples)), *objective.answers(*draw(POPULATION)[:2]))


def fine_tuned(rng: np.random.Generator) -> list[Model]:
    """A head, and the best on validation data of some epochs, which are all as good as the head."""

    def epochs(count: int) -> tuple[np.ndarray, np.ndarray]:
        margins = MARGIN + SPREAD * (0.8 * rng.normal(size=count) + 0.6 * rng.normal(size=(EPOCHS, count)))
        return np.stack([np.zeros_like(margins), margins], axis=2), np.ones(count, int)

    objective, (logits, labels) = SingleLabel(), epochs(VALIDATION)
    best = int((logits.argmax(axis=2) == labels).sum(axis=1).argmax())
    new_logits, new_labels = epochs(POPULATION)
    evidence = Evidence(objective, NAMES, Part(logits[best], labels, np.arange(VALIDATION)))
    tuned = Model(evidence, *objective.answers(new_logits[best], new_labels))
    return [tuned, made_up(rng, TRAIN + VALIDATION)]


def fitted(rng: np.random.Generator, classifier: str, kind: str) -> Model:
    """Chooses, calibrates and folds a real head, on features that scatter around each class's centre."""
    centres = np.linalg.qr(rng.normal(size=(WIDTH, CLASSES)))[0].T
    size = GROUP if kind == "groups" else 1

    def draw(count: int, size: int) -> tuple[Problem, np.ndarray]:
        groups = np.arange(count) // size
        shares = [0.6, 0.2, 0.1, 0.06, 0.04] if kind == "weights" else None
        labels: np.ndarray = rng.choice(CLASSES, count, p=shares)[groups]
        means = 2.9 * centres[labels]
        if kind == "labels":
            labels = rng.random((count, CLASSES)) < 0.35
            means = 4 * labels @ centres
        noise = 0.95 * rng.normal(size=(count, WIDTH))[groups] + 0.31 * rng.normal(size=(count, WIDTH))
        if kind == "outliers":  # which lie far out, where a head is surest
            noise *= np.where(rng.random((count, 1)) < 0.03, 3, 1)
        vectors = (means + noise).astype(np.float32)
        return Problem(vectors, labels, CLASSES, WIDTH, balanced=kind == "weights"), groups

    (train, train_groups), (validation, groups) = draw(TRAIN, size), draw(VALIDATION, size)
    keys = list(map(str, [*train_groups, *(groups + TRAIN)]))
    choice = choose_head(classifier, train, validation, keys, train.objective.measure(None, train.balanced))
    evidence = head_evidence.of_head(choice, train, validation, NAMES, train_groups, groups)
    new = draw(POPULATION, 1)[0]
    logits = np.concatenate([choice.head.logits(part) for part in np.split(new.vectors[:], 50)])
    confidence, correct = train.objective.answers(logits, new.labels)
    if evidence.scope:
        confidence = confidence * evidence.scope.chance_of(logits, new.vectors[:])[:, None]
    return Model(evidence, confidence, correct)


# Each has what makes a run's models, and how many times fewer runs it gets.
Case = tuple[Callable[[np.random.Generator], Model | list[Model]], int]
HELD_OUT = TRAIN + VALIDATION
CASES: dict[str, Case] = {
    "Calibrated": (functools.partial(made_up, examples=HELD_OUT), 1),
    "Overconfident": (functools.partial(made_up, examples=HELD_OUT, slips=0.003, sharpness=2), 1),
    "Wrong 0.8% of the time however sure": (functools.partial(made_up, examples=HELD_OUT, slips=0.008), 1),
    "From scratch": (functools.partial(made_up, examples=VALIDATION), 1),
    "Fine-tuned": (fine_tuned, 1),
    "logistic": (functools.partial(fitted, classifier="logistic", kind="plain"), 4),
    "logistic, with outliers": (functools.partial(fitted, classifier="logistic", kind="outliers"), 4),
    "logistic, in groups of four": (functools.partial(fitted, classifier="logistic", kind="groups"), 4),
    "logistic, with five labels": (functools.partial(fitted, classifier="logistic", kind="labels"), 4),
    "svm, with class weights": (functools.partial(fitted, classifier="svm", kind="weights"), 4),
    "auto": (functools.partial(fitted, classifier="auto", kind="plain"), 10),
}


def outcome(models: Sequence[Model], target: float) -> tuple[bool, float] | None:
    """Returns whether the target holds, for every label, and the coverage. None if the run stops."""
    shown = [(model.evidence.rules(target), model) for model in models]
    rules, model = max(shown, key=lambda entry: precision_target.coverage(entry[0]))
    if not rules:
        return None
    given = model.confidence >= [rule.threshold for rule in rules]
    hits = (given & model.correct).sum(axis=0)
    coverage = given.mean() if len(rules) == 1 else hits.sum() / model.correct.sum()
    return bool((hits >= target * given.sum(axis=0)).all()), float(coverage)


def cell(outcomes: Sequence[tuple[bool, float] | None]) -> str:
    given = np.array([found for found in outcomes if found])
    figures = f"{given[:, 0].mean():.1%} | {given[:, 1].mean():.0%}" if len(given) else " | "
    return f"{1 - len(given) / len(outcomes):.1%} | {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of made-up models; real heads get fewer")
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    given = parser.parse_args()
    print(f"| Model | Runs | {' | '.join(f'{target}: stops | holds | coverage' for target in TARGETS)} |")
    print("| --- " * (2 + 3 * len(TARGETS)) + "|")
    for number, (name, (make, fewer)) in enumerate(CASES.items()):
        if given.only not in name:
            continue
        rows = []
        for run in range(given.runs // fewer):
            made = make(np.random.default_rng([number, run]))
            rows.append([outcome(made if isinstance(made, list) else [made], target) for target in TARGETS])
        print(f"| {name} | {len(rows):,} | {' | '.join(map(cell, zip(*rows, strict=True)))} |", flush=True)


if __name__ == "__main__":
    main()
