"""Measures how many twins preprocess finds, and which other examples it takes for twins.

    python benchmarks/twins.py FOLDER_OF_CLASSES [SEED]

It adds 600 edited copies to the images. It draws the pairs that it names among the originals in pairs.png.
"""

import collections
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageEnhance, ImageOps

from regraft.data.twins import DisjointSets
from regraft.records.manifest import TwinPair
from regraft.tasks import list_data, task_named
from regraft.tasks.settings import TaskSettings

COPIES = 600
Edit = Callable[[Image.Image, random.Random], Image.Image]


def cropped(image: Image.Image, rng: random.Random) -> Image.Image:
    left, top, right, bottom = (round(side * rng.uniform(0, 0.08)) for side in image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def resized(image: Image.Image, rng: random.Random) -> Image.Image:
    scale = rng.uniform(0.5, 1.5)
    method = rng.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
    return image.resize((round(image.width * scale), round(image.height * scale)), method)


def recoloured(image: Image.Image, rng: random.Random) -> Image.Image:
    kind = rng.choice(["light", "saturation", "grey", "hue"])
    if kind == "light":
        brighter = ImageEnhance.Brightness(image).enhance(rng.uniform(0.75, 1.25))
        return ImageEnhance.Contrast(brighter).enhance(rng.uniform(0.75, 1.25))
    if kind == "hue":
        hue, *rest = image.convert("HSV").split()
        shift = rng.randint(-25, 25)
        return Image.merge("HSV", (hue.point(lambda value: (value + shift) % 256), *rest)).convert("RGB")
    return ImageEnhance.Color(image).enhance(0 if kind == "grey" else rng.uniform(0.5, 1.5))


EDITS: dict[str, Edit] = {
    "cropped": cropped,
    "resized": resized,
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "recoloured": recoloured,
    "re-encoded": lambda image, _: image,
}


def write_copy(source: Path, kind: str, path: Path, rng: random.Random) -> None:
    """Saves an edited copy as a JPEG. The kind "three" makes three edits."""
    kinds = rng.sample(list(EDITS), 3) if kind == "three" else [kind]
    image = Image.open(source).convert("RGB")
    for name in filter(kinds.__contains__, EDITS):
        image = EDITS[name](image, rng)
    image.save(path, quality=rng.randint(50, 89) if "re-encoded" in kinds else 90)


def twins_in(folder: Path) -> list[TwinPair]:
    options = TaskSettings(max_rejected=1)
    with tempfile.TemporaryDirectory() as scratch:
        account = task_named("images").account_for(
            list_data("images", str(folder), options), scratch, options
        )
    return list(account.separation.pairs)


def draw(folder: Path, pairs: list[TwinPair]) -> None:
    sheet = Image.new("RGB", (1600, 100 * (len(pairs) // 8 + 1)), "white")
    for number, pair in enumerate(sorted(pairs, key=lambda pair: pair.similarity)):
        for side, name in enumerate((pair.file, pair.like)):
            sheet.paste(
                Image.open(folder / name).resize((96, 96)), (number % 8 * 200 + side * 97, number // 8 * 100)
            )
    sheet.save("pairs.png")


def main(folder: Path, seed: int) -> None:
    rng = random.Random(seed)
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*.[jp][pn]g"))
    pairs = twins_in(folder)
    named = {name for pair in pairs for name in (pair.file, pair.like)}
    print(f"Named among the {len(names):,} originals: {len(named)} ({len(named) / len(names):.2%})")
    draw(folder, pairs)
    kinds = [*EDITS, "three"]
    copies = {name: kinds[number % len(kinds)] for number, name in enumerate(rng.sample(names, COPIES))}
    sets = DisjointSets[str]()
    with tempfile.TemporaryDirectory() as edited:
        for name in names:
            (path := Path(edited, name)).parent.mkdir(exist_ok=True)
            path.symlink_to(folder / name)
            if name in copies:
                write_copy(folder / name, copies[name], Path(edited, f"{name}.copy.jpg"), rng)
        for pair in twins_in(Path(edited)):
            sets.join(pair.file, pair.like)
    missed = [kind for name, kind in copies.items() if sets.leader(name) != sets.leader(f"{name}.copy.jpg")]
    print(f"Found {COPIES - len(missed)} of {COPIES}; missed {dict(collections.Counter(missed))}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 0)
