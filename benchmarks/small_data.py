"""Measures how often the interval of a head on a few texts holds its score on a whole test file.

    python benchmarks/small_data.py banking77/train.csv banking77/test.csv [auto|logistic]

Each of 20 draws takes 5 texts of every class, and goes through the steps of a run.
"""

import collections
import csv
import random
import sys
import tempfile
from typing import Any

import numpy as np

from regraft import progress
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.settings import ClassifierOptions
from regraft.steps.evaluate import evaluate
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import list_data, task_named
from regraft.tasks.settings import TaskSettings

DRAWS = 20
EACH = 5
TEXT = task_named("text")


def write_draw(train: str, path: str, seed: int) -> None:
    by_label = collections.defaultdict(list)
    with open(train, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    for row in rows:
        by_label[row[1]].append(row)
    rng = random.Random(seed)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [header, *(row for rows in by_label.values() for row in rng.sample(rows, EACH))]
        )


def write_records(data: str, out: str, backbone: str, split: str) -> None:
    options = TaskSettings(split=split)
    TEXT.preprocess(list_data("text", data, options), out, options, backbone=backbone, cross_validate=True)


def main(train: str, test: str, classifier: Any, work: str) -> None:
    backbone, records, features, model, whole, scores = (f"{work}/{n}" for n in range(6))
    cache = FeatureCache(work, 1)
    strip_head(TEXT.defaults["features"]["model"], backbone)
    write_records(test, whole, backbone, "none")
    results = []
    for seed in range(DRAWS):
        write_draw(train, f"{work}/draw.csv", seed)
        write_records(f"{work}/draw.csv", records, backbone, "auto")
        TEXT.features.extract_features(Extraction(records, backbone, features, cache=cache), TEXT.settings())
        TEXT.features.fit_classifier(
            features, backbone, model, ClassifierOptions(classifier=classifier), False
        )
        reported = evaluate(model, records, scores, cache=cache).metrics
        truth = evaluate(model, whole, scores, "all", cache=cache).metrics["accuracy"]
        results.append([reported["accuracy"], reported["accuracy_low"], reported["accuracy_high"], truth])
        print("Reported {:.1%} ({:.1%} to {:.1%}); on the test file {:.1%}".format(*results[-1]), flush=True)
    value, low, high, actual = np.array(results).T
    print(f"The interval held in {((low <= actual) & (actual <= high)).sum()} of {DRAWS} draws.")
    widths = 100 * (high - low)
    print(f"Its width: {widths.mean():.1f} points on average, {widths.max():.1f} at most.")
    print(f"Mean scores: {value.mean():.1%} reported, {actual.mean():.1%} on the test file.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, progress.redirect_events(lambda _: None):
        main(sys.argv[1], sys.argv[2], sys.argv[3] if sys.argv[3:] else "auto", folder)
