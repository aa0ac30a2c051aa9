"""Measures entity tagging: default runs, and an imported model and training against Transformers.

    python benchmarks/entities.py DIR SCRATCH_DIR [CASE ...]

DIR holds ncbi_disease and wnut17. The cases are the functions in CASES, and by default all run. The last
two need PyTorch: make .venv-torch/.installed
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from measuring import REGRAFT, measure

TORCH = Path(__file__).parents[1] / ".venv-torch/bin/python"
IMPORTED = "dslim/bert-base-NER"
SAMPLED_SENTENCES = 1200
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


def speed(data: Path, scratch: Path) -> None:
    """One epoch on NCBI's first sentences, timed after its first step, and scored on validation data."""
    from regraft.checkpoints.strip import strip_head
    from regraft.tasks import task_named
    from regraft.tasks.settings import TaskSettings
    from regraft.training.devices import visible_devices
    from regraft.training.protocol import Start
    from regraft.training.step import Stepper

    source = data / "ncbi_disease/conll"
    sample = scratch / "sample.tsv"
    sample.write_text("\n\n".join((source / "train.tsv").read_text().split("\n\n")[:SAMPLED_SENTENCES]))
    task = task_named("entities")
    model = task.defaults["fine-tune"]["model"]
    baseline = Path(__file__).parent / "baselines/torch_entities.py"
    theirs = measure(TORCH, baseline, model, sample, source / "devel.tsv").result()

    backbone, records = (str(scratch / name) for name in ("backbone", "records"))
    strip_head(model, backbone)
    flags = "--validation-data", source / "devel.tsv", "--split", "100/0/0", "--model", backbone
    measure(REGRAFT, "preprocess", sample, *flags, "--out", records)
    job = task.job(records, Start(backbone), TaskSettings(epochs=1), visible_devices(), "")
    first, *batches = job.batches(0, 0)
    step = Stepper(job, visible_devices(), 1 + len(batches))
    step(first)
    began = time.monotonic()
    for batch in batches:
        step(batch)
    seconds = time.monotonic() - began
    ours = f"{seconds:.0f} s, F1 {job.validate().value:.1%}"
    print(
        f"| {ours} | {theirs['seconds']:.0f} s, F1 {theirs['f1']:.1%} | {theirs['seconds'] / seconds:.2f} |"
    )


CASES = {case.__name__: case for case in (ncbi, wnut, imported, speed)}

if __name__ == "__main__":
    folder, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or CASES:
        CASES[chosen](folder, work)
