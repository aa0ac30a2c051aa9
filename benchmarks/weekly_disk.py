"""The disk that weekly retraining takes, with regraft models prune after each run.

Usage: python benchmarks/weekly_disk.py PHOTOS [--images 600] [--weeks 10]
PHOTOS is a folder of classes. Each week has 2% more of them than the first.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

from measuring import REGRAFT, measure


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--weeks", type=int, default=10)
    given = parser.parse_args()
    files = sorted(given.photos.glob("*/*.jpg"))
    random.Random(0).shuffle(files)
    totals = []
    with tempfile.TemporaryDirectory() as root:
        data, out, models = (Path(root, name) for name in ("photos", "out", "models"))
        for week in range(given.weeks):
            for file in files[: given.images + week * given.images // 50]:
                (folder := data / file.parent.name).mkdir(parents=True, exist_ok=True)
                if not (folder / file.name).exists():
                    shutil.copy(file, folder)
            verdict = measure(REGRAFT, "run", data, "--out", out, "--registry", models, "--json").result()[
                "verdict"
            ]
            kept = measure(REGRAFT, "models", "prune", models, "--keep-last", 3, "--json").result()["kept"]
            sizes = [megabytes(folder) for folder in (models, out / "work", out)]
            totals.append(sizes[0] + sizes[2])
            parts = f"registry {sizes[0]:,.0f}, work {sizes[1]:,.0f}, results {sizes[2] - sizes[1]:,.0f}"
            print(
                f"Week {week + 1}: {verdict['outcome']}; {totals[-1]:,.0f} MB ({parts}); kept {kept}",
                flush=True,
            )
    print(f"The last week over the fourth: {totals[-1] / totals[3]:.2f}")


if __name__ == "__main__":
    main()
