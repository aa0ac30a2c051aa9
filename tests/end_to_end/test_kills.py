"""A gated run that is killed after any step ends whole when it is run again."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.spec_runner import Killed, Run, compiled, execute

import regraft
from regraft import registry
from regraft.registry.verify import verify

STEPS = [
    *("check-inputs", "preprocess", "check-changes", "count-records", "strip-head", "extract-features"),
    *("audit-data", "fit-classifier", "evaluate", "promote", "report", "conclude"),
]
RESULTS = ["metrics.json", "mislabelled.csv", "near_duplicates.csv", "predictions.csv", "model/model.keras"]


def run_in(root, model, spec, kill_after=""):
    paths = {"data": "photos", "registry": "models", "work": "out/work", "results": "out"}
    parameters = {name: str(root / path) for name, path in paths.items()} | {"model": model}
    run = Run(kill_after=kill_after)
    return execute(spec, root / "steps" / run.id, parameters | {"split": "40/20/40"}, run=run)


@pytest.fixture(scope="module")
def spec():
    return compiled(regraft.pipelines.image_classification("features", gated=True))


@pytest.fixture(scope="module")
def first_week(one_layer_backbone, spec, tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    write_classes(root / "photos", {"red": 20, "green": 20, "blue": 20})
    assert sorted(run_in(root, one_layer_backbone, spec).steps) == sorted(STEPS)
    write_files(root / "photos", {f"red/new-{n}.png": speckled(90 + n, COLOURS["red"]) for n in range(3)})
    return root


@pytest.fixture
def root(first_week, tmp_path):
    for name in ("photos", "models"):
        shutil.copytree(first_week / name, tmp_path / name)
    return tmp_path


def assert_whole(root):
    models = registry.existing(str(root / "models"))
    assert verify(models).damaged == []
    version = models.history().current
    assert version.rows == 63
    assert version.origin.paths == {"data": str(root / "photos")}
    for name in RESULTS:
        assert (root / "out" / name).read_bytes() == (
            root / f"models/versions/{version.number}" / name
        ).read_bytes()
    page = (root / "out/report.html").read_text()
    assert f"<h1>photos, run out, version {version.number}</h1>" in page
    assert "Probably mislabelled" in page
    assert json.loads((root / "out/verdict.json").read_text())["current"] == version.number


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(step, marks=pytest.mark.slow if step == "promote" else pytest.mark.sweep)
        for step in STEPS
    ],
)
def test_a_run_that_ends_after_any_step(root, one_layer_backbone, spec, step):
    with pytest.raises(Killed):
        run_in(root, one_layer_backbone, spec, step)
    run_in(root, one_layer_backbone, spec)
    assert_whole(root)
    assert list(registry.existing(str(root / "models")).history().versions) == [1, 2]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["model/model.keras", "model/saved_model/saved_model.pb", *RESULTS[1:4]])
def test_a_run_after_damage_to_a_file_that_only_images_have(root, one_layer_backbone, spec, name):
    run_in(root, one_layer_backbone, spec)
    (root / "models/versions/2" / name).write_bytes(b"cut")
    run_in(root, one_layer_backbone, spec)
    if name.startswith("model/"):
        shutil.rmtree(root / "models/versions/2/model")
    assert_whole(root)


@pytest.mark.sweep
def test_one_kfp_run_that_is_killed_after_each_step_in_turn(root, one_layer_backbone, program):
    flags = [
        "--mode",
        "features",
        "--model",
        one_layer_backbone,
        "--split",
        "40/20/40",
        "--registry",
        "models",
    ]
    command, events = [program, "run", "photos", "--out", "out", *flags], root / "out/work/events.jsonl"
    killed = set()

    def finished():
        lines = events.read_text().split("\n")[:-1] if events.exists() else []
        return {event["text"] for event in map(json.loads, lines) if event["kind"] == "finished"}

    while True:
        events.unlink(missing_ok=True)
        with subprocess.Popen(command, cwd=root, start_new_session=True) as process:
            while process.poll() is None and not finished() - killed:
                time.sleep(0.02)
            if not finished() - killed:
                break
            time.sleep(0.3)  # kfp caches a step a moment after it ends
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.5)  # until the runner has seen that its parent is gone
        # Read again, as a fast machine may finish a short step before the kill arrives.
        killed |= finished()
        assert registry.current_model(str(root / "models"))
    assert process.returncode == 0
    # The run after one that was killed behind promote has nothing to train, so conclude writes the report.
    assert {step.replace("-", "_") for step in STEPS} - killed <= {"report"}
    assert_whole(root)
