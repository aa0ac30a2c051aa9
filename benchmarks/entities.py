"""Measures entity tagging: default runs, and an imported model and training against Transformers.

    python benchmarks/entities.py DIR SCRATCH_DIR [CASE ...]

DIR holds ncbi_disease and wnut17. The cases are the functions in CASES, and by default all run. The last
two need PyTorch: make .venv-torch/.installed
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from measuring import REGRAFT, TORCH, measure

IMPORTED = "dslim/bert-base-NER"
SAMPLED_SENTENCES = 1200
EPOCHS_IN_EQUAL_TIME = {
    "distilbert/distilroberta-base": 2,
    "distilbert/distilbert-base-cased": 2,
    "FacebookAI/roberta-base": 1,
    "sentence-transformers/all-MiniLM-L12-v2": 3,
}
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


def _sample(source: Path, sample: Path) -> Path:
    sentences = re.split(r"\n\s*\n", source.read_text())
    sample.write_text("\n\n".join(sentences[:SAMPLED_SENTENCES]))
    return sample


def _trained(model: str, sample: Path, validation: Path, epochs: int, seed: int = 0) -> tuple[float, float]:
    """Returns the seconds of training after its first step, and the F1 on the validation data."""
    from regraft.checkpoints.strip import strip_head
    from regraft.tasks import task_named
    from regraft.tasks.settings import TaskSettings
    from regraft.training.devices import visible_devices
    from regraft.training.protocol import Start
    from regraft.training.step import Stepper

    folder = sample.with_suffix("") / model
    backbone, records = (str(folder / name) for name in ("backbone", "records"))
    if not folder.exists():
        strip_head(model, backbone)
        flags = "--validation-data", validation, "--split", "100/0/0", "--model", backbone
        measure(REGRAFT, "preprocess", sample, *flags, "--out", records)
    options = TaskSettings(epochs=epochs, seed=seed)
    job = task_named("entities").job(records, Start(backbone), options, visible_devices(), "")
    first, *batches = (batch for epoch in range(epochs) for batch in job.batches(epoch, 0))
    step = Stepper(job, visible_devices(), 1 + len(batches))
    step(first)
    began = time.monotonic()
    for batch in batches:
        step(batch)
    return time.monotonic() - began, job.validate().value


def models(data: Path, scratch: Path) -> None:
    """Each model on the first sentences of each set, for about the same time."""
    sets = {
        "ncbi": ("ncbi_disease/conll/train.tsv", "ncbi_disease/conll/devel.tsv"),
        "wnut": ("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll"),
    }
    for model, epochs in EPOCHS_IN_EQUAL_TIME.items():
        for name, (source, validation) in sets.items():
            sample = _sample(data / source, scratch / f"{name}-sample.conll")
            seconds, f1 = _trained(model, sample, data / validation, epochs)
            print(f"| {model} | {name} | {epochs} | {seconds:.0f} s | {f1:.1%} |", flush=True)


def speed(data: Path, scratch: Path) -> None:
    """One epoch on NCBI's first sentences with each of three seeds."""
    from regraft.tasks import task_named

    validation = data / "ncbi_disease/conll/devel.tsv"
    sample = _sample(validation.with_name("train.tsv"), scratch / "ncbi-sample.conll")
    model = task_named("entities").defaults["fine-tune"]["model"]
    baseline = Path(__file__).parent / "baselines/torch_entities.py"
    for seed in range(3):
        theirs = measure(TORCH, baseline, model, sample, validation, str(seed)).result()
        seconds, f1 = _trained(model, sample, validation, 1, seed)
        cells = f"{seconds:.0f} s, F1 {f1:.1%} | {theirs['seconds']:.0f} s, F1 {theirs['f1']:.1%}"
        print(f"| {seed} | {cells} | {theirs['seconds'] / seconds:.2f} |", flush=True)


CASES = {case.__name__: case for case in (ncbi, wnut, models, imported, speed)}

if __name__ == "__main__":
    folder, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or CASES:
        CASES[chosen](folder, work)
