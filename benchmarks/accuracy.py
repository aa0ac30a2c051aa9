"""Fine-tuning against the frozen backbone, paired over split seeds, with default settings.

Usage: python benchmarks/accuracy.py DATA OUT [--seeds 0 1 2]
"""

import argparse
import csv
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

import regraft

# Fine-tuning goes first, so that its time covers the whole pipeline; the next reuses its features.
CASES: dict[str, dict[str, Any]] = {
    "fine-tuned": {"mode": "fine-tune"},
    "frozen": {"mode": "features"},
    "frozen, SVM": {"mode": "features", "classifier": "svm"},
    "frozen, logistic": {"mode": "features", "classifier": "logistic"},
}


def correct_by_file(predictions: Path) -> dict[str, bool]:
    with predictions.open(encoding="utf-8", newline="") as file:
        return {row["file"]: row["label"] == row["predicted"] for row in csv.DictReader(file)}


def print_gain(case: str, tuned: list[dict[str, bool]], frozen: list[dict[str, bool]]) -> None:
    """Prints the mean gain, with a bootstrap interval from resampling each seed's test images."""
    pairs = [np.array([a[name] - b[name] for name in a]) for a, b in zip(tuned, frozen, strict=True)]
    rng = np.random.default_rng(0)
    resampled = np.mean([rng.choice(pair, (10_000, len(pair))).mean(axis=1) for pair in pairs], axis=0)
    low, high = 100 * np.quantile(resampled, [0.025, 0.975])
    gain = 100 * statistics.mean(pair.mean() for pair in pairs)
    print(f"Gain over {case}: {gain:+.2f} points (95% interval {low:+.2f} to {high:+.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()

    outcomes: dict[str, list[dict[str, bool]]] = {case: [] for case in CASES}
    for seed in arguments.seeds:
        for case, choices in CASES.items():
            began = time.monotonic()
            settings = regraft.Settings(data=arguments.data, out=arguments.out, split_seed=seed, **choices)
            summary = regraft.run(settings).metrics["summary"]
            print(f"Seed {seed}, {case}: {summary}; {time.monotonic() - began:.0f} s", flush=True)
            outcomes[case].append(correct_by_file(arguments.out / "predictions.csv"))
    for case in list(CASES)[1:]:
        print_gain(case, outcomes["fine-tuned"], outcomes[case])


if __name__ == "__main__":
    main()
