"""Removes the fifth of each input that its explanation ranks first, and as much at random.

    python benchmarks/explanations.py DIR SCRATCH_DIR

It prints how far the answer's probability falls. A region is removed by painting it grey.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import regraft

SHARE = 0.2
TRAINED = 400
EXPLAINED = 100
# Takes an input, its explanation, and what chooses among so many parts, given the heaviest first.
Remover = Callable[[Any, regraft.Explanation, Callable[[int], Sequence[int]]], Any]


def without_words(text: str, why: regraft.Explanation, choose: Callable[[int], Sequence[int]]) -> str:
    removed = set(choose(len(why.words)))
    kept = sorted((word.start, word.text) for rank, word in enumerate(why.words) if rank not in removed)
    return " ".join(word for _, word in kept) or "."


def without_regions(
    path: Path, why: regraft.Explanation, choose: Callable[[int], Sequence[int]]
) -> Image.Image:
    assert why.box
    image = Image.open(path).convert("RGB")
    side = len(why.heat)
    ranked = np.argsort(why.heat, axis=None)[::-1]
    left, top, right, bottom = np.multiply(why.box, image.size * 2)
    cell = np.array([right - left, bottom - top]) / side
    for rank in choose(side * side):
        corner = np.array([left, top]) + cell * divmod(ranked[rank], side)[::-1]
        ImageDraw.Draw(image).rectangle([*corner, *(corner + cell)], fill="grey")
    return image


def report(name: str, frame: pd.DataFrame, remove: Remover, out: Path) -> None:
    frame = frame.sample(frac=1, random_state=0)
    trained = frame[EXPLAINED:][: 10 * TRAINED if remove is without_words else TRAINED]
    model = regraft.load(regraft.run(trained, out=out / name, mode="features", quiet=True).model)
    inputs = frame.iloc[:EXPLAINED, 0].tolist()
    whys = [one.explanation for one in model.predict(inputs, explain=True)]
    rng = np.random.default_rng(0)

    def fall(choose: Callable[[int], Sequence[int]]) -> float:
        after = model.predict([remove(*pair, choose) for pair in zip(inputs, whys, strict=True)])
        falls = [why.probability - one.probabilities[why.label] for why, one in zip(whys, after, strict=True)]
        return float(np.mean(falls))

    first = fall(lambda parts: range(math.ceil(SHARE * parts)))
    by_chance = np.mean(
        [fall(lambda n: rng.permutation(n)[: math.ceil(SHARE * n)].tolist()) for _ in range(3)]
    )
    print(f"| {name} | {first:.3f} | {by_chance:.3f} | {first / by_chance:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    given = parser.parse_args()
    print("| Data | Ranked first | At random | Ratio |\n| --- | --- | --- | --- |")
    report("banking77", pd.read_csv(given.data / "banking77/train.csv"), without_words, given.scratch)
    for name in ("flower_photos", "trashnet"):
        photos = sorted((given.data / name).glob("*/*.jpg"))
        frame = pd.DataFrame({"image": photos, "label": [photo.parent.name for photo in photos]})
        report(name, frame, without_regions, given.scratch)


if __name__ == "__main__":
    main()
