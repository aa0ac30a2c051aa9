"""Abstention, unfamiliarity, drift and int8, for default models of TrashNet.

Usage: python benchmarks/abstention.py DATA OUT [--seeds 0 1 2] [--mode features] [--only-precision]
DATA holds trashnet and flower_photos.
"""

import argparse
import csv
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from measuring import REGRAFT, measure, require
from sklearn.metrics import roc_auc_score

import regraft
from regraft.evaluation import drift
from regraft.evaluation.reference import DriftReference
from regraft.model_card import ModelCard

TARGETS = 0.99, 0.95
FLOWERS, BATCHES, BATCH = 400, 100, 200


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_list(path: Path, rows: list[tuple[Path, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "label"), *rows])
    return path


def predict(model: Path, data: Path, labels: list[str]) -> np.ndarray:
    """Returns a row for each image: its unfamiliarity, its confidence and its likeliest class."""
    measure(REGRAFT, "predict", model, data, "--out", out := data.with_suffix(""))
    rows = read_rows(out / "predictions.csv")
    return np.array(
        [(row["unfamiliarity"], row["probability"], labels.index(row["label_1"])) for row in rows], float
    )


def count_drifted(
    model: Path, labels: list[str], trash: np.ndarray, flowers: np.ndarray, strangers: int
) -> int:
    """An image's scores do not depend on its batch, so each is predicted only once."""
    rng, baseline, drifted = np.random.default_rng(0), DriftReference.read(str(model)), 0
    for _ in range(BATCHES):
        batch = np.r_[rng.permutation(trash)[: BATCH - strangers], rng.permutation(flowers)[:strangers]]
        counts = np.bincount(batch[:, 2].astype(int), minlength=len(labels)).tolist()
        drifted += bool(drift.detect(baseline, batch[:, 0], batch[:, 1], counts, labels).drifted)
    return drifted


def print_exports(model: Path, test: Path) -> None:
    for form in ("onnx", "litert"):
        for flags in ((), ("--quantize", "int8")):
            out = test.with_name("-".join((form, *flags[1:])))
            done = measure(
                REGRAFT, "export", model, "--format", form, *flags, "--data", test, "--out", out, "--json"
            )
            card = done.result()
            score = card["score"]
            print(
                f"  {out.name}: {card['size_bytes'] / 1e6:.1f} MB, {card['latency_ms']:.0f} ms, accuracy "
                f"{score['export']:.2f} against {score['model']:.2f}, probabilities within "
                f"{score['agreement']['max_difference']:.1e}; {done.seconds:.0f} s",
                flush=True,
            )


def run_at(target: float, settings: regraft.Settings) -> dict[str, Any] | None:
    """Prints what a run with a target does on test data, or why it stops. Returns its metrics."""
    name = f"Seed {settings.split_seed}, target {target}"
    try:
        result = regraft.run(settings.model_copy(update={"target_precision": target}), quiet=True)
    except regraft.RegraftError as error:
        require("cannot show" in str(error), str(error))
        print(f"{name}: stopped. {error}", flush=True)
        return None
    kept, card = result.metrics["abstention"], ModelCard.read(str(result.model))
    right = round((kept["precision"] or 0) * kept["answered"])
    print(
        f"{name}: {right} of {kept['answered']} right; epoch {card.best_epoch}; {result.metrics['summary']}",
        flush=True,
    )
    return result.metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--mode", default="fine-tune")
    parser.add_argument("--only-precision", action="store_true")
    given = parser.parse_args()

    photos = sorted((given.data / "flower_photos").glob("*/*.jpg"))
    sample = [(photos[n], "") for n in np.random.default_rng(0).permutation(len(photos))[:FLOWERS]]
    for seed in given.seeds:
        data, run = given.data / "trashnet", given.out / "run"
        settings = regraft.Settings(data=data, out=run, mode=given.mode, split_seed=seed)
        # The other figures are of the last run's model.
        metrics = [run_at(target, settings) for target in TARGETS][-1]
        if given.only_precision or not metrics:
            continue
        shutil.rmtree(folder := given.out / f"seed-{seed}", ignore_errors=True)
        model, labels = shutil.copytree(run / "model", folder / "model"), metrics["labels"]
        held_out = [(data / row["file"], row["label"]) for row in read_rows(run / "predictions.csv")]
        trash = predict(model, test := write_list(folder / "test.csv", held_out), labels)
        flowers = predict(model, write_list(folder / "flowers.csv", sample), labels)
        auroc = roc_auc_score([0] * len(trash) + [1] * len(flowers), np.r_[trash[:, 0], flowers[:, 0]])
        clean, mixed = (count_drifted(model, labels, trash, flowers, n) for n in (0, BATCH // 10))
        print(
            f"  AUROC {auroc:.4f}; drifted: {clean} clean and {mixed} mixed batches of {BATCHES}", flush=True
        )
        if seed == given.seeds[0]:
            print_exports(model, test)


if __name__ == "__main__":
    main()
