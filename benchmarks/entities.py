"""Measures entity tagging: default runs, and an imported model against Transformers.

    python benchmarks/entities.py DIR SCRATCH_DIR [CASE ...]

DIR holds ncbi_disease and wnut17. The cases are the functions in CASES, and by default all run. `imported`
needs PyTorch: make .venv-torch/.installed
"""

import json
import subprocess
import sys
from pathlib import Path

from measuring import REGRAFT, measure

TORCH = Path(__file__).parents[1] / ".venv-torch/bin/python"
IMPORTED = "dslim/bert-base-NER"
PIPELINE = """
import json, sys
from transformers import pipeline
tagger = pipeline("token-classification", sys.argv[1], aggregation_strategy="first")
found = tagger(json.load(sys.stdin))
print(json.dumps([[[int(e["start"]), int(e["end"]), e["entity_group"]] for e in one] for one in found]))
"""


def train(data: Path, out: Path) -> None:
    run = measure(REGRAFT, "run", data, "--out", out)
    summary = json.loads((out / "metrics.json").read_text())["summary"]
    print(f"| {out.name} | {summary} | {run.seconds / 60:.0f} min | {run.megabytes:,.0f} MB |", flush=True)


def ncbi(data: Path, scratch: Path) -> None:
    train(data / "ncbi_disease/conll", scratch / "ncbi")


def wnut(data: Path, scratch: Path) -> None:
    train(data / "wnut17", scratch / "wnut")


def imported(data: Path, scratch: Path) -> None:
    """Prints each sentence on which the two differ, and then their share."""
    command = [str(REGRAFT), "predict", IMPORTED, str(data / "wnut17/emerging.test.annotated"), "--json"]
    ours = list(map(json.loads, subprocess.check_output(command).splitlines()))
    texts = json.dumps([one["input"] for one in ours]).encode()
    theirs = json.loads(subprocess.check_output([TORCH, "-c", PIPELINE, IMPORTED], input=texts))
    same = 0
    for one, expected in zip(ours, theirs, strict=True):
        found = [[entity["start"], entity["end"], entity["label"]] for entity in one["entities"]]
        same += found == expected
        if found != expected:
            print(*([(one["input"][a:b], label) for a, b, label in spans] for spans in (found, expected)))
    print(f"| {IMPORTED} | The same entities in {same:,} of {len(ours):,} sentences |")


CASES = {case.__name__: case for case in (ncbi, wnut, imported)}

if __name__ == "__main__":
    folder, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or CASES:
        CASES[chosen](folder, work)
