"""Compares equally good models on few examples, to measure how often one is called worse. It needs no data.

python benchmarks/false_alarms.py [--trials 500] [--sizes 10 20 50]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import special

from regraft.evaluation import measures, paired
from regraft.evaluation.measures import Measure
from regraft.evaluation.rows import MeanRows, ScoredRows
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL
from regraft.objectives.class_scores import ACCURACY, ClassRows
from regraft.objectives.label_scores import LabelRows

NAMES, SHARES = ["a", "b", "c"], [0.6, 0.3, 0.1]
GROUP = 3
Pair = list[ScoredRows]


def one_label(rng: np.random.Generator, size: int) -> Pair:
    """Each model is 80% right, and makes its own mistakes."""
    truth = rng.choice(len(NAMES), size, p=SHARES)
    answers = (truth + (rng.random((2, size)) < 0.2) * rng.integers(1, len(NAMES), (2, size))) % len(NAMES)
    labels = [NAMES[n] for n in truth]
    return [ClassRows.of(labels, [NAMES[n] for n in own]) for own in answers]


def in_groups(rng: np.random.Generator, size: int) -> Pair:
    """Each model answers alike for all the examples of a group."""
    rows = (np.arange(size) // GROUP).tolist()
    return [scores.take(rows) for scores in one_label(rng, size)]


def several_labels(rng: np.random.Generator, size: int) -> Pair:
    """One model's logits are three times the other's, which changes none of its scores."""
    truth = rng.random((size, len(NAMES))) < SHARES
    logits = [scale * (2 * truth - 1 + rng.normal(size=truth.shape)) for scale in (1, 3)]
    return [LabelRows.of(NAMES, truth, z > 0, special.expit(z)) for z in logits]


def questions(rng: np.random.Generator, size: int) -> Pair:
    """Both have an F1 of 90: one is always a little off, and the other is either right or wrong."""
    scores = rng.uniform(0.85, 0.95, size), 1.0 * (rng.random(size) < 0.9)
    return [MeanRows(own, np.ones(size), "", np.zeros(size)) for own in scores]


CASES: list[tuple[str, Measure, Callable[[np.random.Generator, int], Pair]]] = [
    *((measure.name, measure, one_label) for measure in SINGLE_LABEL.measures),
    *((f"{measure.name}, several labels", measure, several_labels) for measure in MULTI_LABEL.measures),
    ("accuracy, in groups of three", ACCURACY, in_groups),
    ("SQuAD F1", measures.mean_score("F1"), questions),
]


def alarms(measure: Measure, pair: Pair, group: int) -> tuple[bool, bool, bool]:
    """Returns whether the first is called significantly worse, or better, and whether a class of it fell."""
    labels = ["answerable"] * len(pair[0])
    new, old = (paired.Candidate(1, [] if isinstance(own, MeanRows) else NAMES, (), own) for own in pair)
    keys = [str(n // group) for n in range(len(labels))]
    found = paired.compare(labels, np.ones(len(labels), bool), new, old, measure, group_keys=keys)
    assert found
    return found.difference.high < 0, found.difference.low > 0, any(row.fell for row in found.classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 20, 50])
    given = parser.parse_args()
    print("Worse / better / a class fell. Each may happen in 2.5% of the trials.\n")
    print(f"| Measure | {' | '.join(f'{size} examples' for size in given.sizes)} |")
    print("| --- " * (len(given.sizes) + 1) + "|")
    for name, measure, draw in CASES:
        cells = []
        for size in given.sizes:
            pairs = (draw(np.random.default_rng([size, trial]), size) for trial in range(given.trials))
            rates = np.mean(
                [alarms(measure, pair, GROUP if draw is in_groups else 1) for pair in pairs], axis=0
            )
            cells.append(" / ".join(f"{rate:.1%}" for rate in rates))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
