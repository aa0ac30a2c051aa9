"""The files that each release stored, which fixtures/make_release_fixtures.py packed."""

import json
import tarfile
from pathlib import Path

from support.paths import FIXTURES
from typer.testing import CliRunner

import regraft
from regraft.cli import app

ARCHIVES = {"0.1": FIXTURES / "release_0_1/files.tar.gz", "0.2": FIXTURES / "release_0_2/files.tar.xz"}
# The models in each archive, with the kind of input that they take.
MODELS = {
    "0.1": {"registry": "images", "fine-tuned-model": "images", "question-model": "qa"},
    "0.2": {
        "registry": "images",
        "abstaining/out": "images",
        "long/out": "images",
        "kernel-images/out": "images",
        "texts/out": "text",
        "kernel-texts/out": "text",
        "label-sets/out": "text",
        "questions/out": "qa",
    },
}
TEXT_PROBES = ("the old cat", "red green house", "blue blue red the dog " * 40)


def unpack(folder, release="0.1"):
    with tarfile.open(ARCHIVES[release]) as archive:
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


def predictions(files, name, task):
    """Each documented attribute of a model's predictions for the probes, like {"teal label": "blue"}."""
    model, found = regraft.load(files / name), {}
    if task == "qa":
        rows = [json.loads(line) for line in (files / "probes.jsonl").read_text().splitlines()]
        for answer in model.predict(rows):
            found |= {f"{answer.id} {key}": getattr(answer, key) for key in ("answer", "start", "score")}
        return found
    pictures = {path.stem: path for path in sorted((files / "probes").iterdir())}
    probes = pictures if task == "images" else dict(enumerate(TEXT_PROBES))
    for probe, guess in zip(probes, model.predict(list(probes.values())), strict=True):
        if hasattr(guess, "labels"):
            values = {"labels": ",".join(guess.labels)}
        else:
            values = {"label": guess.label, "probability": guess.probability}
        if guess.unfamiliarity is not None:
            values["unfamiliarity"] = guess.unfamiliarity
        found |= {f"{probe} {key}": value for key, value in (values | guess.probabilities).items()}
    return found | {"labels": ",".join(model.labels)}
