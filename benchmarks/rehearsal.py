"""Weeks of retraining on the flowers, with real runs. It fails unless each ends as it should.

Usage: python benchmarks/rehearsal.py FLOWER_PHOTOS OUT
"""

import csv
import json
import random
import re
import shutil
import sys
from pathlib import Path

from measuring import REGRAFT, measure, require

LATE_CLASS = "tulips"


class Weeks:
    def __init__(self, root: Path) -> None:
        self.data, self.out, self.registry = root / "photos", root / "out", root / "models"
        self.first_seconds = 0.0

    def fill(self, photos: dict[Path, str]) -> None:
        """Makes the data folder hold these photos under these labels. Files that stay are not touched."""
        wanted = {
            self.data / label / f"{photo.parent.name}-{photo.name}": photo for photo, label in photos.items()
        }
        for path in set(self.data.glob("*/*")) - wanted.keys():
            path.unlink()
        for path, photo in wanted.items():
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photo, path)

    def run(self, name: str, outcome: str, new: int, *flags: str) -> None:
        """Runs a week with `new` added photos. Duplicates are dropped, so a few less may be computed."""
        common = ("--out", self.out, "--registry", self.registry, "--mode", "features")
        run = measure(REGRAFT, "run", self.data, *common, *flags, status=int(outcome == "stopped"))
        verdict = json.loads((self.out / "verdict.json").read_bytes())
        computed = sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) of \S+ images passed", run.log))
        self.first_seconds = self.first_seconds or run.seconds
        print(
            f"| {name} | {verdict['outcome']} | {computed:,} | {run.seconds:.0f} s | "
            f"{run.seconds / self.first_seconds:.2f} |"
        )
        print("".join(f"    {reason}\n" for reason in verdict["reasons"]), end="", flush=True)
        shutil.copyfile(self.out / "report.html", self.out.parent / f"{name}.html")
        require(
            verdict["outcome"] == outcome and max(0, new - 4) <= computed <= new, f"{name} ended otherwise"
        )

    def rows(self, name: str) -> list[dict[str, str]]:
        with (self.out / name).open(newline="") as file:
            return list(csv.DictReader(file))


def main(source: Path, root: Path) -> None:
    root.mkdir(parents=True)
    rng, weeks = random.Random(0), Weeks(root)
    truth = {photo: photo.parent.name for photo in sorted(source.glob("*/*.jpg"))}
    early = [photo for photo, label in truth.items() if label != LATE_CLASS]
    rng.shuffle(early)
    first = early[: round(len(early) / 1.05)]
    print("| Week | Outcome | Through the network | Time | Of the first week's |")
    print("| --- | --- | --- | --- | --- |")
    weeks.fill({photo: truth[photo] for photo in first})
    weeks.run("First model", "promoted", len(first))
    weeks.run("Nothing changed", "unchanged", 0)
    weeks.fill({photo: truth[photo] for photo in early})
    weeks.run("5% more photos", "promoted", len(early) - len(first))
    weeks.fill(truth)
    weeks.run("A new class", "promoted", len(truth) - len(early))

    kept = weeks.rows("mislabelled.csv")
    photos = {row["file"]: source / row["file"].partition("/")[2].replace("-", "/", 1) for row in kept}
    labels = [truth[photo] for photo in photos.values()]
    weeks.fill(dict(zip(photos.values(), rng.sample(labels, len(labels)), strict=True)))
    weeks.run("Scrambled labels", "refused", 0)
    weeks.fill({photo: truth[photo] for photo in rng.sample(list(truth), len(truth) // 2)})
    weeks.run("Half an upload", "stopped", 0)
    print(measure(REGRAFT, "models", "rollback", weeks.registry).output, end="")
    listing = measure(REGRAFT, "models", "list", weeks.registry, "--json").result()
    require(listing["current"] == 2, "no rollback")

    train = sorted(photos[row["file"]] for row in kept if row["split"] == "train")
    flips = {
        photo: rng.choice(sorted(set(labels) - {truth[photo]}))
        for photo in rng.sample(train, round(0.05 * len(train)))
    }
    weeks.fill({photo: truth[photo] for photo in photos.values()} | flips)
    weeks.registry = root / "other models"
    weeks.run("5% of training labels flipped", "promoted", 0)
    ranked = [row["file"].partition("/")[2] for row in weeks.rows("mislabelled.csv")]
    for basis, count in (("the list", len(ranked)), ("as many as there are training images", len(train))):
        top = set(ranked[: round(0.06 * count)])
        found = sum(f"{photo.parent.name}-{photo.name}" in top for photo in flips)
        recall = found / len(flips)
        print(f"{found} of {len(flips)} flips ({recall:.1%}) are in the top {len(top)}: 6% of {basis}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
