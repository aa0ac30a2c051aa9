"""Gives AutoGluon MultiModal five minutes on the splits of search.py's cases, and prints a row for each.

    python benchmarks/rival.py DIR SCRATCH_DIR PYTHON CASE ...

PYTHON is that of an environment with autogluon.multimodal. Regraft's side is search.py's CASE:5m.
"""

import json
import sys
from pathlib import Path

from measuring import REGRAFT, measure
from search import arguments

from regraft.records.manifest import Manifest
from regraft.tasks.images.data.records import FORMAT as IMAGES
from regraft.tasks.text.data.records import FORMAT as TEXTS
from regraft.tokens.coverage import MISFIT, MULTILINGUAL_TEXT_MODEL

SECONDS = 300
BASELINE = Path(__file__).with_name("baselines") / "autogluon_fit.py"
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def examples(records: Path, manifest: Manifest) -> list[dict[str, str]]:
    """Lists what the records hold. Images are written to files beside them."""
    form = TEXTS if manifest.task == "text" else IMAGES
    rows = []
    for split in manifest.splits:
        for record in form.read_split(str(records), manifest, split):
            value = record.data
            if form is IMAGES:
                (image := records / f"{record.digest}.jpg").write_bytes(value)
                value = str(image)
            rows.append({form.noun: value, "label": manifest.labels[record.labels[0]], "split": split})
    return rows


def run(data: Path, scratch: Path, python: str, case: str) -> None:
    folder = scratch / f"{case}-autogluon"
    measure(REGRAFT, "preprocess", *arguments(data, case), "--out", records := folder / "records")
    manifest = Manifest.read(str(records))
    (table := folder / "examples.json").write_text(json.dumps(examples(records, manifest)))
    text_model = MULTILINGUAL_TEXT_MODEL if MISFIT in manifest.counts else ENGLISH_MODEL
    measured = measure(python, BASELINE, table, folder / "model", SECONDS, text_model)
    (folder / "log").write_text(measured.log)
    print(f"| {case} | {measured.result()} | {measured.seconds:.0f} s |", flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[4:]:
        run(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3], chosen)
