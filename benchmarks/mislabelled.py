"""Flips labels at random, and compares the audit's count of wrong labels with the number flipped.

Usage: python benchmarks/mislabelled.py DATA OUT [--seeds 100]

DATA holds flower_photos and trashnet. Features are extracted once, and kept in OUT.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from measuring import REGRAFT, measure, spread
from PIL import Image
from sklearn.metrics import average_precision_score

from regraft.classification.audit.labels import LabelCheck, check_labels
from regraft.classification.heads.vector_file import UnitVectors
from regraft.runners.demo import write_digits

IMAGES, FLIPS, TARGET = 360, 8, range(4, 25)
SHARES = (0, 0.05, 0.2)
COLOURS = ((220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30))
DINO, DEMO_MODEL = "facebook/dinov2-small", "timm/resnet18.a1_in1k"

Labelled = tuple[np.ndarray, np.ndarray]  # vectors and labels
Sampler = Callable[[np.random.Generator], Labelled]


@dataclass(frozen=True)
class Trial:
    check: LabelCheck
    flipped: np.ndarray  # for each image

    def covers(self) -> bool:
        low, high = self.check.interval
        return bool(low <= self.flipped.sum() <= high)


def write_colours(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for label, colour in enumerate(COLOURS):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for index in range(200):
            pixels = rng.normal(colour, 30, (32, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / str(label) / f"{index}.png")


def extract(images: Path, out: Path, size: int, model: str = DINO) -> Labelled:
    folder = out / "features" / f"{images.name}-{size}"
    if not (folder / "features.npz").exists():
        measure(REGRAFT, "extract", images, "--model", model, "--image-size", size, "--out", folder)
    with np.load(folder / "features.npz") as arrays:
        return arrays["features"], arrays["labels"]


def subset(pool: Labelled, rng: np.random.Generator, images: int = IMAGES, classes: int = 0) -> Labelled:
    """Draws images from that many classes; by default, from any number that has enough."""
    vectors, labels = pool
    sizes = np.bincount(labels)
    while True:
        chosen = rng.permutation(len(sizes))[: classes or rng.integers(2, len(sizes) + 1)]
        if sizes[chosen].sum() >= images:
            rows = rng.choice(np.flatnonzero(np.isin(labels, chosen)), images, replace=False)
            return vectors[rows], labels[rows]


def uneven(pool: Labelled, rng: np.random.Generator, sizes: tuple[int, ...]) -> Labelled:
    """Draws classes of the given sizes, the largest first."""
    vectors, labels = pool
    left, drawn = np.bincount(labels), []
    for size in sizes:
        label = rng.choice(np.flatnonzero(left >= size))
        drawn.append(rng.choice(np.flatnonzero(labels == label), size, replace=False))
        left[label] = 0
    rows = rng.permutation(np.concatenate(drawn))
    return vectors[rows], labels[rows]


def clusters(rng: np.random.Generator, classes: int, each: int, noise: float) -> Labelled:
    """Gaussian clusters stand in for features, since none of the data has hundreds of classes."""
    labels = rng.permutation(np.repeat(np.arange(classes), each))
    return rng.normal(size=(classes, 384))[labels] + rng.normal(0, noise, (len(labels), 384)), labels


def trial(sampler: Sampler, flips: float, seed: int) -> Trial:
    """Flips a number of labels, or a share if it is below 1, each to any other class."""
    rng = np.random.default_rng(seed)
    vectors, names = sampler(rng)
    truth = np.unique(names, return_inverse=True)[1]
    labels, classes = truth.copy(), int(truth.max()) + 1
    rows = rng.choice(len(labels), round(flips * len(labels) if flips < 1 else flips), replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, classes, len(rows))) % classes
    return Trial(check_labels(UnitVectors(vectors), labels, classes), labels != truth)


def counts(trials: list[Trial]) -> str:
    """Formats the counts that a report would give, and how often it would give none."""
    given = [one.check.wrong for one in trials if one.check.countable]
    withheld = [f"none in {len(trials) - len(given)}"] if len(given) < len(trials) else []
    return "; ".join(([spread(given, ",.0f")] if given else []) + withheld)


def on_target(trials: list[Trial]) -> str:
    return f"{statistics.mean(one.check.countable and one.check.wrong in TARGET for one in trials):.0%}"


def coverage(trials: list[Trial]) -> str:
    return f"{statistics.mean(one.covers() for one in trials):.0%}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_few_flips(pools: dict[str, Labelled], seeds: range) -> None:
    target = f"From {TARGET[0]} to {TARGET[-1]}"
    print_header(
        "Features",
        "None flipped",
        target,
        f"{FLIPS} flipped",
        target,
        f"Interval holds {FLIPS}",
        "Average precision",
    )
    for name, pool in pools.items():
        clean, noisy = ([trial(partial(subset, pool), flips, seed) for seed in seeds] for flips in (0, FLIPS))
        precision = statistics.mean(average_precision_score(one.flipped, one.check.log_odds) for one in noisy)
        cells = counts(clean), on_target(clean), counts(noisy), on_target(noisy), coverage(noisy)
        print_row(name, *cells, f"{precision:.2f}")


def print_shapes(samplers: dict[str, Sampler], seeds: range) -> None:
    print_header("Data", "Images", *(f"{share:.0%} flipped" for share in SHARES), "Interval holds the number")
    for name, sampler in samplers.items():
        runs = [[trial(sampler, share, seed) for seed in seeds] for share in SHARES]
        every = [one for trials in runs for one in trials]
        print_row(name, f"{len(every[0].flipped):,}", *map(counts, runs), coverage(every))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=100, help="for the first table; the second has a tenth")
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out.resolve()

    write_digits(str(out / "digits"))
    write_colours(out / "colours")
    pools = {
        f"{name}, {size} px": extract(data / folder, out, size)
        for name, folder in (("Flowers", "flower_photos"), ("TrashNet", "trashnet"))
        for size in (224, 56)
    }
    pools["Digits"] = extract(out / "digits", out, 64, DEMO_MODEL)
    pools["Colours, 56 px"] = extract(out / "colours", out, 56)
    print_few_flips(pools, range(arguments.seeds))

    flowers, weak, digits = pools["Flowers, 224 px"], pools["TrashNet, 56 px"], pools["Digits"]
    samplers: dict[str, Sampler] = {}
    for name, pool, classes in (("Flowers, 224 px", flowers, 5), ("TrashNet, 56 px", weak, 6)):
        samplers |= {
            f"{name}, all": partial(subset, pool, images=len(pool[1]), classes=classes),
            name: partial(subset, pool, classes=classes),
            f"{name}, 2 classes": partial(subset, pool, classes=2),
            f"{name}, classes of 324 and 36": partial(uneven, pool, sizes=(324, 36)),
            f"{name}, classes of 240, 80, 30 and 10": partial(uneven, pool, sizes=(240, 80, 30, 10)),
            f"{name}, 2 classes of 20": partial(uneven, pool, sizes=(20, 20)),
        }
    samplers["Digits, all"] = partial(subset, digits, images=len(digits[1]), classes=10)
    samplers["300 distinct clusters of 5"] = partial(clusters, classes=300, each=5, noise=1.5)
    samplers["300 overlapping clusters of 5"] = partial(clusters, classes=300, each=5, noise=2.5)
    print_shapes(samplers, range(max(arguments.seeds // 10, 1)))


if __name__ == "__main__":
    main()
