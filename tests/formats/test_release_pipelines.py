"""Pipeline YAML that the last release compiled runs against today's library, as schedules hold it."""

import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.release_files import read_json, unpack
from support.spec_runner import Run, execute, executor_input, read_spec

import regraft

EVERY_RUN = {"check-inputs", "preprocess", "count-records", "strip-head", "evaluate", "report"}
ON_FEATURES = {"extract-features", "audit-data", "fit-classifier"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"), "0.2")


def run_released(files, name, out, data="photos", model="dinov2", **parameters):
    places = {"data": files / data, "model": files / model, "work": out / "work", "results": out / "results"}
    values = {key: str(path) for key, path in places.items()} | {"split": "50/20/30"} | parameters
    run = Run()
    return execute(read_spec(files / f"pipelines/{name}.yaml"), out / "steps" / run.id, values, run=run)


@pytest.mark.slow
def test_the_fine_tuning_pipeline_trains_a_model_that_tells_the_colours_apart(files, tmp_path):
    run = run_released(files, "images-fine-tune", tmp_path, epochs=1)
    assert run.steps.keys() == EVERY_RUN | ON_FEATURES | {"fine-tune"}
    assert run.steps["evaluate"].artifacts["metrics"]["metadata"]["accuracy"] > 0.9
    assert regraft.load(tmp_path / "results/model").predict(files / "photos/red/000.png")[0].label == "red"


def test_the_question_pipeline_trains_a_model_and_publishes_its_scores(files, tmp_path):
    """It starts from the checkpoint as the release stripped it."""
    run = run_released(files, "qa", tmp_path, "questions.jsonl", "questions/backbone", epochs=1)
    assert run.steps.keys() == EVERY_RUN | {"fine-tune"}
    assert sum(run.steps["count-records"].artifacts["counts"]["metadata"].values()) == 90
    scored = run.steps["evaluate"].artifacts["metrics"]["metadata"]
    assert read_json(tmp_path / "results/metrics.json")["f1"] == scored["f1"]


@pytest.mark.slow
def test_the_text_pipeline_trains_a_model_that_reads_the_colours(files, tmp_path):
    run = run_released(files, "text-fine-tune", tmp_path, "texts.csv", "bert", epochs=1)
    assert run.steps.keys() == EVERY_RUN | ON_FEATURES | {"fine-tune"}
    assert regraft.load(tmp_path / "results/model").predict("the red red house")[0].label == "red"


def test_the_batch_pipeline_predicts_every_row(files, tmp_path):
    paths = {"model": files / "texts/out", "data": files / "texts.csv", "results": tmp_path / "results"}
    paths["work"] = tmp_path / "work"
    execute(
        read_spec(files / "pipelines/batch.yaml"), tmp_path / "steps", {k: str(v) for k, v in paths.items()}
    )
    assert read_json(tmp_path / "results/batch.json")["predicted"] == 90


@pytest.mark.parametrize("name", regraft.components.__all__)
def test_a_released_component_gives_its_step_the_arguments_that_it_takes(files, name):
    (component,) = read_spec(files / f"components/{name}.yaml")["components"].values()
    given = {*(key for kind in component["inputDefinitions"].values() for key in kind)} - {"code"}
    given |= component.get("outputDefinitions", {}).get("artifacts", {}).keys()
    run = inspect.signature(importlib.import_module(f"regraft.steps.{name}").run)
    assert run.bind(**dict.fromkeys(given)).arguments


@pytest.mark.slow
def test_the_gated_pipeline_promotes_a_first_model_and_then_finds_nothing_to_do(files, tmp_path):
    registry = str(tmp_path / "registry")
    first = run_released(files, "images-features-gated", tmp_path, registry=registry)
    assert first.steps.keys() == EVERY_RUN | ON_FEATURES | {"check-changes", "promote", "conclude"}
    assert read_json(tmp_path / "results/verdict.json")["outcome"] == "promoted"

    second = run_released(files, "images-features-gated", tmp_path, registry=registry)
    assert list(second.steps) == ["check-inputs", "preprocess", "check-changes", "conclude"]
    assert read_json(tmp_path / "results/verdict.json")["outcome"] == "unchanged"


def test_the_gated_pipeline_records_a_failed_run_as_stopped(files, tmp_path):
    with pytest.raises(regraft.RegraftError, match="no-such-photos"):
        run_released(
            files, "images-features-gated", tmp_path, "no-such-photos", registry=str(tmp_path / "registry")
        )
    assert read_json(tmp_path / "results/verdict.json")["outcome"] == "stopped"


def test_a_released_step_runs_by_its_own_command_in_a_fresh_interpreter(files, tmp_path):
    """In this process, a module that is already imported could hide one that the step cannot import."""
    spec = read_spec(files / "pipelines/images-fine-tune.yaml")
    container = spec["deploymentSpec"]["executors"]["exec-count-records"]["container"]
    records = {"records": {"uri": str(files / "gated/records")}}
    given = executor_input(spec["components"]["comp-count-records"], {}, records, tmp_path, tmp_path / "out")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [
            *container["command"],
            *(given if argument == "{{$}}" else argument for argument in container["args"]),
        ],
        env=os.environ | {"PATH": path, "TMPDIR": str(tmp_path)},
        cwd=tmp_path,
        check=True,
    )
    assert read_json(tmp_path / "out")["parameterValues"]["Output"] == 32
