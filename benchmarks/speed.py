"""Regraft against the scripts that a user would write. See docs/performance.md.

Usage: python benchmarks/speed.py DATA [CASE...], where DATA holds the data sets that that page lists.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import REGRAFT, Measured, Runner, compare, measure, require, spread

HERE = Path(__file__).parent
SEEDS = 3


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    torch: Path
    repeats: int

    @property
    def flowers(self) -> Path:
        return self.data / "flower_photos"

    @property
    def trashnet(self) -> Path:
        return self.data / "trashnet"

    def empty(self, name: str) -> Path:
        """Returns a scratch path, after deleting whatever was there."""
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.scratch / name

    def part(self, *arguments: object) -> Measured:
        return measure(sys.executable, HERE / "parts.py", *arguments)

    def baseline(self, name: str, *arguments: object) -> Measured:
        python = self.torch if name.startswith(("torch", "onnx")) else sys.executable
        return measure(python, HERE / f"baselines/{name}.py", *arguments)

    def splits(self, data: Path, seed: int, *multi_label: str) -> Path:
        self.part("splits", data, seed, path := self.scratch / f"{data.name}-{seed}.csv", *multi_label)
        return path

    def run(self, data: Path, out: Path, seed: int, *flags: object) -> Measured:
        return measure(REGRAFT, "run", data, "--out", out, "--split-seed", seed, "--json", *flags)


def _preload(files: list[Path]) -> None:
    """Reads files into the page cache, so that the disk is not what is measured."""
    subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)


def _count(bench: Bench, name: str, files: list[Path], whole: bool, reads: str = "parallel") -> None:
    """Times counting: the `whole` command, or without start-up. `reads` is the baseline's mode."""

    def ours(_: int) -> Measured:
        _preload(files)
        if whole:
            return measure(REGRAFT, "count", *files, "--json")
        return bench.part("count", *files).without_start_up()

    def theirs(_: int) -> Measured:
        _preload(files)
        measured = bench.baseline("tf_count", reads, *files)
        return measured if whole else measured.without_start_up()

    pairs = compare(name, ours, theirs, bench.repeats)
    require(len({run.result()["records"] for pair in pairs for run in pair}) == 1, "the counts differ")


def count(bench: Bench) -> None:
    for kind in ("none", "gzip"):
        name, folder = "gzip" if kind == "gzip" else "plain", bench.empty("records")
        measure(REGRAFT, "preprocess", bench.flowers, "--out", folder, "--compression", kind)
        shards = sorted(folder.glob("*.tfrecord*"))
        _count(bench, f"Count the flowers' records, {name}, whole command", shards, whole=True)
        bench.part("repeat", large := bench.empty("large"), 2 * 10**9, *shards)
        _count(bench, f"Count 2 GB of image records, {name}", sorted(large.iterdir()), whole=False)


def count_small(bench: Bench) -> None:
    """With parallel reads, tf.data is several times slower on such records, so the baseline reads in turn."""
    bench.part("tiny", folder := bench.empty("large"), 5_000_000)
    _count(bench, "Count 5 million 100-byte records", sorted(folder.iterdir()), whole=False, reads="in-turn")


def preprocess(bench: Bench) -> None:
    compare(
        "Preprocess the flowers, whole command",
        lambda _: measure(REGRAFT, "preprocess", bench.flowers, "--out", bench.empty("records")),
        lambda _: bench.baseline("beam_preprocess", bench.flowers, bench.empty("beam")),
        bench.repeats,
    )
    ours, theirs = (measure(REGRAFT, "count", bench.scratch / name, "--json") for name in ("records", "beam"))
    # The baseline also writes the flowers' two duplicates, and a photo that has two labels.
    require(0 <= theirs.result()["records"] - ours.result()["records"] <= 4, "the counts differ")


def _extract(bench: Bench, name: str, *baseline: Any) -> None:
    photos = sorted(bench.flowers.glob("*/*.jpg"))[::19][:192]
    pairs = compare(
        f"Extract DINOv2-small's features of {len(photos)} photos, against {name}",
        lambda _: bench.part("extract", *photos).without_start_up(),
        lambda _: bench.baseline(*baseline, *photos).without_start_up(),
        bench.repeats,
    )
    ours, theirs = (run.result()["last"] for run in pairs[0])
    require(statistics.correlation(ours, theirs) > 0.999, "the features differ")


def extract(bench: Bench) -> None:
    _extract(bench, "PyTorch", "torch_extract")


def extract_onnx(bench: Bench) -> None:
    _extract(bench, "ONNX Runtime", "onnx_extract", bench.scratch / "dinov2.onnx")


def _accuracies(name: str, runs: Sequence[Measured]) -> None:
    scores = [run.result().get("metrics", run.result())["accuracy"] for run in runs]
    print(f"  {name}: {statistics.mean(scores):.2%} ({', '.join(f'{s:.1%}' for s in scores)})", flush=True)


def _end_to_end(
    bench: Bench, name: str, data: Path, flags: str, theirs: Runner, seeds: int = SEEDS, their_seeds: int = 0
) -> None:
    """Each timed pair has a split seed of its own. Any seeds left are scored untimed, from what is cached."""

    def ours(seed: int) -> Measured:
        return bench.run(data, bench.scratch / "run", seed, *flags.split())

    def cold(runner: Runner, cache: str) -> Runner:
        def run(number: int) -> Measured:
            bench.empty(cache).mkdir()
            return runner(number % SEEDS)

        return run

    pairs = compare(name, cold(ours, "run"), cold(theirs, "baseline"), bench.repeats)[:SEEDS]
    _accuracies("Regraft", [*(run for run, _ in pairs), *map(ours, range(len(pairs), seeds))])
    _accuracies("baseline", [*(run for _, run in pairs), *map(theirs, range(len(pairs), their_seeds))])


def _against_script(bench: Bench, name: str, data: Path, flags: str, script: str, their_seeds: int) -> None:
    splits = [bench.splits(data, seed) for seed in range(SEEDS)]

    def theirs(seed: int) -> Measured:
        return bench.baseline(script, splits[seed], bench.scratch / "baseline")

    _end_to_end(bench, name, data, f"{flags} --preset fast", theirs, their_seeds=their_seeds)


def features_flowers(bench: Bench) -> None:
    name = "Flowers to a scored model, frozen, fast preset"
    _against_script(bench, name, bench.flowers, "--mode features", "torch_probe", SEEDS)


def features_trashnet(bench: Bench) -> None:
    name = "TrashNet to a scored model, frozen, fast preset"
    _against_script(bench, name, bench.trashnet, "--mode features", "torch_probe", SEEDS)


def fine_tune(bench: Bench) -> None:
    """The baseline caches nothing, so it is scored only where it is timed."""
    _against_script(
        bench, "TrashNet to a fine-tuned model, fast preset", bench.trashnet, "", "keras_guide", 0
    )


def default_flowers(bench: Bench) -> None:
    out = bench.empty("run")
    _accuracies("Flowers, no flag", [bench.run(bench.flowers, out, seed) for seed in range(SEEDS)])


def default_trashnet(bench: Bench) -> None:
    out = bench.empty("run")
    _accuracies("TrashNet, no flag", [bench.run(bench.trashnet, out, seed) for seed in range(SEEDS)])


def questions(bench: Bench) -> None:
    articles = json.loads((bench.data / "squad/train-v1.1-sample.json").read_bytes())["data"]
    rows = [
        {
            "id": qa["id"],
            "question": qa["question"],
            "context": passage["context"],
            "answers": qa["answers"],
        }
        for article in articles
        for passage in article["paragraphs"]
        for qa in passage["qas"]
    ]
    for name, chosen in (("train", rows[::26][:240]), ("validation", rows[1:2])):
        (bench.scratch / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
    pairs = compare(
        "Train MiniLM on 240 questions",
        lambda _: bench.part("questions", bench.scratch).without_start_up(),
        lambda _: bench.baseline("torch_questions", bench.scratch / "train.jsonl").without_start_up(),
        bench.repeats,
    )
    require(len({run.result()["windows"] for run in pairs[0]}) == 1, "the windows differ")


def texts(bench: Bench) -> None:
    with open(bench.data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    for name, chosen in (("train", rows[::6][:1600]), ("validation", rows[1::1000])):
        with open(bench.scratch / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *chosen])
    pairs = compare(
        "Train MiniLM on 1,600 texts of Banking77",
        lambda _: bench.part("texts", bench.scratch).without_start_up(),
        lambda _: bench.baseline("torch_texts", bench.scratch / "train.csv").without_start_up(),
        bench.repeats,
    )
    require(len({run.result()["texts"] for run in pairs[0]}) == 1, "the texts differ")


def _whole_run(bench: Bench, name: str, data: str, *flags: str) -> None:
    run = bench.run(bench.data / data, bench.empty("run"), 0, *flags)
    print(f"  {name}: {run.result()['metrics']['summary']}; {run.seconds:.0f} s, {run.megabytes:,.0f} MB")


def banking77(bench: Bench) -> None:
    _whole_run(bench, "Banking77, frozen", "banking77", "--mode", "features", "--search", "none")
    _whole_run(bench, "Banking77, fine-tuned", "banking77", "--mode", "fine-tune")


def goemotions(bench: Bench) -> None:
    _whole_run(bench, "GoEmotions, fine-tuned", "goemotions", "--mode", "fine-tune")


def coffee_leaves(bench: Bench) -> None:
    data, out, scores = bench.data / "coffee_leaves/dataset-full.csv", bench.empty("run"), {}
    for seed in range(SEEDS):
        splits = bench.splits(data, seed, "multi-label")
        scores["Regraft", seed] = bench.run(data, out, seed, "--multi-label").result()["metrics"]["macro_f1"]
        for view in ("crop", "whole"):
            scores[view, seed] = bench.baseline("torch_labels", splits, bench.scratch, view).result()[
                "macro_f1"
            ]
    for name in ("Regraft", "crop", "whole"):
        own = [scores[name, seed] for seed in range(SEEDS)]
        each = ", ".join(f"{score:.3f}" for score in own)
        print(f"  Coffee leaves, {name}: macro F1 {statistics.mean(own):.3f} ({each})")


def kfp(bench: Bench) -> None:
    """Every step runs, but on small images: the noise of a long run would drown the difference."""
    pairs = compare(
        "Fine-tune on the flowers under kfp, against one process",
        lambda _: bench.run(bench.flowers, bench.empty("run"), 0, "--image-size", 42, "--epochs", 1),
        lambda _: bench.part("one_process", bench.flowers, bench.empty("direct")),
        bench.repeats,
    )
    require(
        pairs[0][0].result()["metrics"]["accuracy"] == pairs[0][1].result()["accuracy"], "the models differ"
    )
    print(f"  seconds more: {spread([a.seconds - b.seconds for a, b in pairs], '.0f')}")


def feeding(bench: Bench) -> None:
    measure(REGRAFT, "preprocess", bench.flowers, "--out", records := bench.empty("records"))
    runs = [bench.part("feeding", records).result() for _ in range(bench.repeats)]
    for kind in runs[0]:
        print(f"  {kind}, images a second on one core: {spread([run[kind] for run in runs], '.0f')}")


CASES = (
    count,
    count_small,
    preprocess,
    extract,
    extract_onnx,
    features_flowers,
    features_trashnet,
    fine_tune,
    default_flowers,
    default_trashnet,
    questions,
    texts,
    banking77,
    goemotions,
    coffee_leaves,
    kfp,
    feeding,
)


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Of {', '.join(cases)}. Default: all.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--torch", type=Path, default=Path(".venv-torch/bin/python"))
    args = parser.parse_intermixed_args()
    if set(args.cases) - cases.keys() or args.repeats < 1:
        parser.error(f"give at least one repeat, and any of: {', '.join(cases)}")
    needed = [args.torch, *(args.data / name for name in ("flower_photos", "trashnet", "squad"))]
    if missing := [str(path) for path in needed if not path.exists()]:
        parser.error(f"not found: {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data.absolute(), Path(scratch), args.torch.absolute(), args.repeats)
        bench.part("download")
        os.environ["HF_HUB_OFFLINE"] = "1"  # so that neither side waits for the network
        print("| Work | Regraft | Baseline | Times as fast (range) |\n| --- | --- | --- | --- |")
        for name in args.cases or cases:
            _preload(sorted(bench.data.glob("*/*/*.jpg")))
            cases[name](bench)


if __name__ == "__main__":
    main()
