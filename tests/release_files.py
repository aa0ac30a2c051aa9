"""The files that release 0.1 wrote, which fixtures/make_release_fixtures.py packed."""

import json
import tarfile
from pathlib import Path

from typer.testing import CliRunner

import regraft
from regraft.cli import app

ARCHIVE = Path(__file__).parent / "fixtures/release_0_1/files.tar.gz"
SURFACE = ARCHIVE.with_name("surface.json.gz")
# The registry's current model is the one from features mode.
MODELS = ("registry", "fine-tuned-model", "question-model")


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def read_json(path):
    return json.loads(Path(path).read_bytes())


def command(*arguments):
    """Runs the regraft command in this process, and returns its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def defaults_of(spec):
    declared = spec["root"]["inputDefinitions"]["parameters"]
    return {name: parameter.get("defaultValue") for name, parameter in declared.items()}


def predictions(files, name):
    """Each documented attribute of a model's predictions for the probes, like {"teal label": "blue"}."""
    model, found = regraft.load(files / name), {}
    if name == "question-model":
        rows = [json.loads(line) for line in (files / "probes.jsonl").read_text().splitlines()]
        for answer in model.predict(rows):
            found |= {f"{answer.id} {key}": getattr(answer, key) for key in ("answer", "start", "score")}
        return found
    paths = sorted((files / "probes").iterdir())
    for path, guess in zip(paths, model.predict(paths), strict=True):
        values = {"label": guess.label, "probability": guess.probability} | guess.probabilities
        found |= {f"{path.stem} {key}": value for key, value in values.items()}
    return found | {"labels": ",".join(model.labels)}
