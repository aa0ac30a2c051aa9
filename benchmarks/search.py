"""Runs the search on data sets that differ in what suits them, and prints a row as each run ends.

    python benchmarks/search.py DIR SCRATCH_DIR CASE[:LIMIT][@SEED] ...

Like: banking77 trashnet:5m polarity@1. A split seed other than 0 reuses that of 0's features, so only its
score counts.
"""

import csv
import json
import re
import sys
from pathlib import Path

from measuring import REGRAFT, measure

# DATA, and then any flags. A word that begins with a slash is a path in DIR.
CASES = {
    "polarity": "/polarity/txt_sentoken",
    "smsa": "/smsa",
    "banking77": "/banking77/train.csv --test-data /banking77/test.csv",
    "trashnet": "/trashnet",
    "eurosat": "/eurosat --split 60/10/30",
    "severity": "/coffee_leaves/dataset-full.csv --label-column severity --split 60/10/30",
    "wnut": "/wnut17",
}


def arguments(data: Path, name: str) -> list[Path | str]:
    return [data / word[1:] if word[0] == "/" else word for word in CASES[name].split()]


def run(data: Path, scratch: Path, case: str) -> None:
    asked = re.fullmatch(r"(\w+)(?::(\w+))?(?:@(\d+))?", case)
    assert asked
    name, limit, seed = asked.groups()
    out = scratch / f"{name}-{limit or 'default'}"
    flags = ["--time-limit", limit] * bool(limit) + ["--split-seed", seed] * bool(seed)
    measured = measure(REGRAFT, "run", *arguments(data, name), *flags, "--out", out)
    (scratch / f"{case}.log").write_text(measured.log)
    table = out / "leaderboard.csv"
    rows = csv.DictReader(table.read_text().splitlines() if table.exists() else [])
    winner = next((row["candidate"] for row in rows if row["chosen"] == "true"), "")
    summary = json.loads((out / "metrics.json").read_text())["summary"]
    print(f"| {case} | {winner} | {summary} | {measured.seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    folder, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:]:
        run(folder, work, chosen)
