"""Scores models that are made from class names, from few labels, and from rounds of to_label.csv.

    python benchmarks/few_labels.py DIR SCRATCH_DIR CASE...

A case is names, rounds, unaided, flowers, or so many labels a class, like 5. That may go on with :TIME for a
time limit, and with + to give the other training texts without labels, like 5:10m+. Each has three draws.
"""

import argparse
import csv
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import regraft

DRAWS = range(3)
ROUNDS = 5
FLOWERS = 300  # without labels, and as many again to score on


def scored(data: Any, out: Path, draw: int, **settings: Any) -> tuple[float, float, regraft.Result]:
    began = time.monotonic()
    result = regraft.run(data, out=out, quiet=True, split_seed=draw, **settings)
    return 100 * result.metrics["accuracy"], time.monotonic() - began, result


def banking(data: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    train = pd.read_csv(data / "banking77/train.csv").rename(columns={"category": "label"})
    test = pd.read_csv(data / "banking77/test.csv").rename(columns={"category": "label"})
    return train, {"test_data": test, "classes": sorted(set(train["label"]))}


def only_labelling(train: pd.DataFrame, chosen: pd.DataFrame) -> pd.DataFrame:
    return train.assign(label=chosen["label"])


def names(data: Path, out: Path) -> Iterator[dict[str, float]]:
    train, settings = banking(data)
    for draw in DRAWS:
        accuracy, seconds, _ = scored(
            train[["text"]].sample(frac=0.9, random_state=draw), out, draw, **settings
        )
        yield {"accuracy": accuracy, "seconds": seconds}


def shots(data: Path, out: Path, case: str) -> Iterator[dict[str, float]]:
    train, settings = banking(data)
    count, _, limit = case.removesuffix("+").partition(":")
    for draw in DRAWS:
        few = train.groupby("label").sample(int(count), random_state=draw)
        given = settings if case.endswith("+") else {"test_data": settings["test_data"]}
        texts = only_labelling(train, few) if case.endswith("+") else few
        accuracy, seconds, _ = scored(texts, out, draw, time_limit=limit or None, **given)
        yield {"accuracy": accuracy, "seconds": seconds}


def rounds(data: Path, out: Path) -> Iterator[dict[str, float]]:
    train, settings = banking(data)
    for draw in DRAWS:
        shutil.rmtree(out / "labelled", ignore_errors=True)
        at_random = only_labelling(train, train.sample(100 * ROUNDS, random_state=draw))
        figures = {"at random": scored(at_random, out, draw, **settings)[0]}
        for done in range(ROUNDS + 1):
            figures[f"after {100 * done}"], _, result = scored(train[["text"]], out, draw, **settings)
            if done < ROUNDS:
                fill_in(Path(str(result.to_label)), train["label"].tolist())
        yield figures


def unaided(data: Path, out: Path) -> Iterator[dict[str, float]]:
    """The same rounds, in runs that are not given the test file, and so draw some rows to score by."""
    train, settings = banking(data)
    for draw in DRAWS:
        shutil.rmtree(out / "labelled", ignore_errors=True)
        for done in range(ROUNDS + 1):
            result = regraft.run(
                train[["text"]], out=out, quiet=True, split_seed=draw, classes=settings["classes"]
            )
            if done < ROUNDS:
                fill_in(Path(str(result.to_label)), train["label"].tolist())
        accuracy = regraft.evaluate(out, settings["test_data"], quiet=True).metrics["accuracy"]
        yield {"accuracy": 100 * accuracy, "reported": 100 * result.metrics["accuracy"]}


def fill_in(path: Path, labels: list[str]) -> None:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["label"] = labels[int(row["source"].rpartition(":")[2]) - 1]
    pd.DataFrame(rows).to_csv(path, index=False)


def flowers(data: Path, out: Path) -> Iterator[dict[str, float]]:
    photos = sorted((data / "flower_photos").glob("*/*.jpg"))
    frame = pd.DataFrame({"image": photos, "label": [photo.parent.name for photo in photos]})
    for draw in DRAWS:
        drawn = frame.sample(2 * FLOWERS, random_state=draw)
        settings = {"test_data": drawn[FLOWERS:], "classes": sorted(set(frame["label"]))}
        accuracy, seconds, _ = scored(drawn[:FLOWERS].assign(label=""), out, draw, **settings)
        yield {"accuracy": accuracy, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("cases", nargs="+")
    given = parser.parse_args()
    for case in given.cases:
        # One folder for all, so that later runs find the features in its cache.
        places = given.data, given.scratch / "run"
        shutil.rmtree(places[1] / "labelled", ignore_errors=True)
        named = {"names": names, "rounds": rounds, "unaided": unaided, "flowers": flowers}
        draws = []
        for figures in named[case](*places) if case in named else shots(*places, case):
            print(case, {name: round(value, 1) for name, value in figures.items()}, flush=True)
            draws.append(figures)
        means = (f"{name} {np.mean([one[name] for one in draws]):.1f}" for name in draws[0])
        print(f"{case}, mean: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
