"""The time to choose a head at 764 classes, against the time at 10, on generated features.

Usage: python benchmarks/heads.py
"""

import time

import numpy as np

from regraft.classification.heads.head_search import choose_head
from regraft.classification.heads.problem import Problem

TRAIN, VALIDATION = 5000, 625
BLOCK_WIDTH, JOINED_BLOCKS = 768, 5  # the default model's


def seconds_to_choose(classifier: str, classes: int) -> float:
    rng = np.random.default_rng(0)
    width = BLOCK_WIDTH * (JOINED_BLOCKS if classifier == "auto" else 1)
    labels = rng.integers(classes, size=TRAIN + VALIDATION)
    # Real features vary in far fewer directions than they have values, which slows a solver.
    hidden = 0.6 * rng.normal(size=(classes, 64))[labels] + rng.normal(size=(len(labels), 64))
    vectors = hidden @ rng.normal(size=(64, width)) + 4 * rng.normal(size=(len(labels), width))
    train, validation = (
        Problem(vectors[rows].astype(np.float32), labels[rows], classes, BLOCK_WIDTH)
        for rows in (slice(TRAIN), slice(TRAIN, None))
    )
    began = time.monotonic()
    choose_head(classifier, train, validation, [str(number) for number in range(len(labels))])
    return time.monotonic() - began


def main() -> None:
    print("| `--classifier` | 10 classes | 764 classes | Ratio |\n| --- | --- | --- | --- |")
    for classifier in ("auto", "svm", "logistic"):
        few, many = (seconds_to_choose(classifier, classes) for classes in (10, 764))
        print(f"| `{classifier}` | {few:.1f} s | {many:.1f} s | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()
