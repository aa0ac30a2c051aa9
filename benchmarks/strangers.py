"""Trains on 57 of Banking77's intents, and measures how the model meets the other 20.

    python benchmarks/strangers.py DIR SCRATCH_DIR [--draws 5] [--mode features]

Each draw has three models: one without a target, one with a target of 0.95, and one that is also given ten of
the 20 intents under --none-label. That one is scored on traffic that is a quarter the other ten.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import regraft

NONE = "other"
COLUMNS = ("AUROC of confidence", "of unfamiliarity", "with a target", "Precision", "Answered in scope")


def read(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def trained(rows: list[list[str]], scratch: Path, **settings: Any) -> Any:
    with (data := scratch / "tickets.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    # The test split is only the run's own. Every figure here is on Banking77's test file.
    options = regraft.Settings(data=str(data), out=str(scratch / "run"), split="85/10/5", **settings)
    return regraft.load(regraft.run(options, quiet=True).model)


def draw(seed: int, data: Path, scratch: Path, mode: str) -> list[float]:
    train, test = (read(data / "banking77" / name) for name in ("train.csv", "test.csv"))
    intents = np.random.default_rng(seed).permutation(sorted({label for _, label in train})).tolist()
    known, shown, unseen = intents[:57], intents[57:67], intents[67:]
    in_scope = [row for row in train if row[1] in known]
    texts, labels = map(np.array, zip(*test, strict=True))
    is_known = np.isin(labels, known)

    plain = trained(in_scope, scratch, mode=mode).predict(texts.tolist())
    aimed = trained(in_scope, scratch, mode=mode, target_precision=0.95).predict(texts.tolist())
    signals = (
        [one.probability for one in plain],
        [-one.unfamiliarity for one in plain],
        [one.probability for one in aimed],
    )

    strangers = [[text, NONE] for text, label in train if label in shown]
    model = trained(in_scope + strangers, scratch, mode=mode, target_precision=0.95, none_label=NONE)
    answers = np.array([one.label or "" for one in model.predict(texts.tolist())])
    answered = (answers[is_known] != "").mean()
    let_in = (answers[np.isin(labels, unseen)] != "").mean()
    precision = 0.75 * (answers == labels)[is_known].mean() / (0.75 * answered + 0.25 * let_in)
    return [*(roc_auc_score(is_known, signal) for signal in signals), precision, answered]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--mode", default="features")
    given = parser.parse_args()
    given.scratch.mkdir(parents=True, exist_ok=True)
    print(f"| Draw | {' | '.join(COLUMNS)} |")
    rows = []
    for seed in range(given.draws):
        rows.append(draw(seed, given.data, given.scratch, given.mode))
        print(f"| {seed} | {' | '.join(f'{value:.3f}' for value in rows[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{value:.3f}' for value in np.mean(rows, axis=0))} |")


if __name__ == "__main__":
    main()
