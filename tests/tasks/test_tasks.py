"""The contract that every task keeps, the toy one included. A new task needs an entry in SAMPLES."""

import csv
import html
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from kfp import dsl
from starlette.testclient import TestClient
from support.light_server import assert_alike, light_server
from support.release_files import command, read_json
from support.spec_runner import compiled, execute
from support.task_samples import EXAMPLES, SAMPLES, signs
from support.toy_weeks import TOY, register

import regraft
from regraft import components, registry, storage
from regraft.data.listing import Listing
from regraft.evaluation import run_outputs
from regraft.inference.server import application
from regraft.model_card import ModelCard
from regraft.pipelines.training import build_pipeline
from regraft.settings import GateOptions
from regraft.settings.inference import ServingOptions
from regraft.steps.promote import promote
from regraft.tasks import TASKS, detect_task, list_data, task_named, vertex_metrics
from regraft.tasks.answers import formatter_for
from regraft.tasks.settings import RunOptions, TaskSettings


@pytest.fixture(scope="module", params=[*TASKS, "signs"])
def trained(request, tmp_path_factory):
    root, name = tmp_path_factory.mktemp(request.param), request.param
    data, model, mode, argument, instance = SAMPLES[name](root)
    with pytest.MonkeyPatch.context() as patch:
        register(patch)
        paths = {"data": data, "model": model, "work": root / "work", "results": root / "out"}
        parameters = {key: str(path) for key, path in paths.items()} | {"split": "60/20/20", "epochs": 1}
        run = execute(compiled(build_pipeline(name, mode, gated=False)), root / "out/steps", parameters)
        task, out = task_named(name), root / "out"
        yield SimpleNamespace(**locals())


def test_its_data_is_recognised(trained):
    assert detect_task(str(trained.data)) == trained.name


def test_its_settings_are_among_those_of_a_run_and_of_its_pipelines(trained):
    own = trained.task.settings.model_fields.keys() - {"trained"}  # which comes from a model
    if trained.name == "signs":  # its setting reaches them only once `make components` has run
        own -= {"border"}
    assert own <= regraft.Settings.model_fields.keys()
    for mode, defaults in trained.task.defaults.items():
        inputs = build_pipeline(trained.name, mode, gated=True).component_spec.inputs
        assert own - {"mode"} <= inputs.keys() <= own | RunOptions.model_fields.keys() | {"work", "results"}
        assert inputs["model"].default == defaults["model"]


def test_check_and_preprocess_account_for_every_example_alike(trained, tmp_path):
    options = TaskSettings(split="60/20/20")
    account = trained.task.account_for(
        list_data(trained.name, str(trained.data), options), str(tmp_path), options
    )
    manifest = Path(trained.run.steps["preprocess"].artifacts["records"]["uri"], "manifest.json")
    written = {name: split["examples"] for name, split in json.loads(manifest.read_text())["splits"].items()}
    assert written == {name: len(rows) for name, rows in account.splits.items()}
    assert sum(written.values()) == EXAMPLES


def test_it_scores_each_test_example_for_the_gate(trained):
    evaluation = Path(trained.run.steps["evaluate"].artifacts["evaluation"]["uri"])
    metrics, scores = (json.loads((evaluation / name).read_text()) for name in ("metrics.json", "marks.json"))
    assert len(scores["points"]) == metrics["examples"] > 0
    assert metrics["task"] == trained.name


def test_its_report_shows_its_score(trained):
    metrics = read_json(trained.out / "metrics.json")
    score = f"{metrics['accuracy']:.1%}" if "accuracy" in metrics else f"{metrics.get('f1', -1):.1f}"
    page = (trained.out / "report.html").read_text()
    assert score in page or html.escape(metrics["summary"]) in page


def test_it_declares_the_files_that_it_leaves(trained):
    shared = {
        run_outputs.METRICS,
        run_outputs.REPORT,
        *run_outputs.LISTS,
        run_outputs.MISLABELLED,
        "leaderboard.csv",
    }
    left = {path.name for path in trained.out.iterdir() if path.is_file() and path.name[0] != "."}
    assert left - shared <= set(trained.task.output_files)
    assert [name for name in trained.task.output_files if not (trained.out / name).exists()] == []


def test_a_command_and_the_server_give_the_same_prediction(trained):
    printed = json.loads(command("predict", trained.out, "--json", "--", trained.argument))
    with TestClient(application(str(trained.out), TaskSettings(), 2**20)) as client:
        (served,) = client.post("/predict", json={"instances": [trained.instance]}).json()["predictions"]
    formatter = formatter_for(ModelCard.read(str(trained.out / "model")))
    assert served[formatter.answer_key] == printed[formatter.answer_key]
    confidence = formatter.confidence_key  # entities each have their own
    assert served.get(confidence) == pytest.approx(printed.get(confidence), abs=1e-4)


def test_the_gate_finds_that_a_model_ties_with_itself(trained, tmp_path):
    model = str(trained.out / "model")
    records = trained.run.steps["preprocess"].artifacts["records"]["uri"]
    evaluation = trained.run.steps["evaluate"].artifacts["evaluation"]["uri"]
    models = registry.named(str(tmp_path / "models"))
    first = promote(model, records, evaluation, models, GateOptions(), settings="seed=0")
    if first.outcome == "refused":  # one epoch of a tiny network need not beat the baseline
        command("models", "promote", tmp_path / "models", "1")
    pair = promote(model, records, evaluation, models, GateOptions(), settings="seed=1").comparison
    assert pair.examples == read_json(trained.out / "metrics.json")["examples"]
    assert (pair.difference.value, pair.finding()) == (0, "no clear difference")


def test_a_batch_predicts_every_example(trained, tmp_path):
    summary = json.loads(command("predict", trained.out, trained.data, "--out", tmp_path / "out", "--json"))
    assert (summary["predicted"], summary["rejected"]) == (EXAMPLES, 0)
    with open(tmp_path / "out/to_label.csv", encoding="utf-8-sig") as file:
        listing = list_data(trained.name, str(trained.data), TaskSettings())
        assert next(csv.reader(file))[:2] == list(trained.task.inputs.label_columns(listing.reading)[:2])


@pytest.fixture(scope="module")
def exported(trained):
    command("export", trained.out, "--out", trained.root / "exported", "--data", trained.data)
    return trained.root / "exported"


def test_its_export_scores_as_the_model_does(trained, exported):
    score = read_json(exported / "export.json")["score"]
    assert score["examples"] == read_json(trained.out / "metrics.json")["examples"]
    assert score["export"] == score["model"]


def test_its_export_is_served_as_the_model_is(trained, exported):
    def answers(folder):
        with TestClient(application(str(folder), TaskSettings(), 2**20)) as client:
            body = {"instances": [trained.instance] * 2, "parameters": {"maxPredictions": 2}}
            described = client.get("/v2/models/m").json() | {"platform": ""}
            return client.post("/predict", json=body).json(), described

    assert_alike(answers(exported), answers(trained.out))


@pytest.mark.slow
def test_its_export_is_served_with_only_the_serve_images_libraries(trained, exported):
    with light_server(exported, paths=[TOY] * (trained.name == "signs")) as url:
        assert requests.post(f"{url}/predict", json={"instances": [trained.instance]}).json()["predictions"]


def test_the_open_inference_protocol_gives_the_same_answers(trained, exported):
    with TestClient(application(str(exported), TaskSettings(), 2**20)) as client:
        (expected,) = client.post("/predict", json={"instances": [trained.instance]}).json()["predictions"]
        described = client.get("/v2/models/m").json()
        given = trained.instance if isinstance(trained.instance, dict) else {"": trained.instance}
        inputs = [
            one | {"shape": [1], "data": [given.get(one["name"], next(iter(given.values())))]}
            for one in described["inputs"]
        ]
        outputs = client.post("/v2/models/m/infer", json={"inputs": inputs}).json()["outputs"]
    assert [(one["name"], one["datatype"]) for one in outputs] == [
        (one["name"], one["datatype"]) for one in described["outputs"]
    ]
    found = {one["name"]: one["data"][0] for one in outputs}
    for name in expected.keys() - {"id"}:
        assert (json.loads(found[name]) if isinstance(expected[name], list) else found[name]) == expected[
            name
        ]


def test_a_batch_reads_its_servers_log(trained, exported, tmp_path):
    if trained.name == "signs":
        pytest.skip("the toy task reads no JSON lines")
    options = ServingOptions(log=str(tmp_path / "log"))
    served = []
    for count in (1, 2):
        with TestClient(application(str(exported), TaskSettings(), 2**20, options)) as client:
            served += client.post("/predict", json={"instances": [trained.instance] * count}).json()[
                "predictions"
            ]
    lines = [
        line
        for table in sorted((tmp_path / "log").glob("*.jsonl"))
        for line in table.read_text().splitlines()
    ]
    assert [json.loads(json.loads(line)["model_says"]) for line in lines] == served
    summary = json.loads(
        command("predict", trained.out, tmp_path / "log", "--out", tmp_path / "out", "--json")
    )
    assert (summary["predicted"], summary["rejected"]) == (3, 0)
    with open(tmp_path / "out/predictions.csv", encoding="utf-8-sig") as file:
        scores = [float(row["unfamiliarity"]) for row in csv.DictReader(file)]
    assert scores == pytest.approx([one["unfamiliarity"] for one in served], abs=2e-3)


def test_every_model_and_dataset_tells_what_it_is(trained):
    artifacts = {
        name: one["metadata"] for step in trained.run.steps.values() for name, one in step.artifacts.items()
    }
    assert artifacts["records"]["kind"] == "records"
    assert (
        sum(artifacts["records"][f"{split}_examples"] for split in ("train", "validation", "test"))
        == EXAMPLES
    )
    card = read_json(trained.out / "model/model.json")
    assert (artifacts["model"]["task"], artifacts["model"]["labels"]) == (trained.name, card["labels"])
    assert artifacts["model"]["validation_score"] in [
        epoch["validation"]["value"] for epoch in card["history"]
    ]
    assert all(artifacts[name]["kind"] == name for name in artifacts.keys() & {"backbone", "features"})


@pytest.mark.slow
def test_its_data_may_be_a_dataset_artifact_without_a_file_ending(trained, tmp_path):
    if trained.name == "signs":
        pytest.skip("the toy task knows its files by their ending")

    @dsl.pipeline
    def mine(given: dsl.Dataset, test: dsl.Dataset, model: dsl.Model):
        components.batch_predict(dataset=given, trained=model)
        components.check_inputs(
            dataset=given,
            test_dataset=test,
            work=str(tmp_path / "work"),
            model=str(trained.model),
            task=trained.name,
        )
        backbone = components.strip_head(checkpoint=str(trained.model), task=trained.name).outputs["backbone"]
        components.preprocess(dataset=given, backbone=backbone)

    for name in ("given", "test"):
        (shutil.copytree if trained.data.is_dir() else shutil.copy)(trained.data, tmp_path / name)
    artifacts = {"given": tmp_path / "given", "test": tmp_path / "test", "model": trained.out / "model"}
    steps = execute(compiled(mine), tmp_path / "steps", artifacts=artifacts).steps
    assert steps["preprocess"].artifacts["records"]["metadata"]["written"] == EXAMPLES
    assert steps["batch-predict"].artifacts["predictions"]["metadata"]["predicted"] == EXAMPLES
    (listing,) = (tmp_path / "work/listings").iterdir()
    assert [source.location for source in Listing.read(str(listing)).sources] == [
        str(tmp_path / "given"),
        str(tmp_path / "test"),
    ]


_PREPROCESS = """
import sys
from regraft.tasks import list_data, task_named
from regraft.tasks.settings import TaskSettings
name, data, out, backbone = sys.argv[1:]
task_named(name).preprocess(list_data(name, data, TaskSettings()), out, TaskSettings(), backbone=backbone)
print("tensorflow" in sys.modules)
"""


@pytest.mark.slow
def test_its_records_are_written_without_tensorflow(trained, tmp_path):
    backbone = (
        trained.run.steps["strip-head"].artifacts["backbone"]["uri"] if trained.task.needs_backbone else ""
    )
    arguments = [sys.executable, "-c", _PREPROCESS, trained.name, trained.data, tmp_path / "out", backbone]
    done = subprocess.run(
        arguments, env=os.environ | {"PYTHONPATH": str(TOY)}, capture_output=True, text=True
    )
    assert done.stdout.split()[-1:] == ["False"], done.stderr


def test_its_runs_can_be_compared_on_their_validation_data(trained):
    result = json.loads(command("compare", trained.out, trained.out, "--json"))
    records = Path(trained.run.steps["preprocess"].artifacts["records"]["uri"])
    assert result["examples"] == read_json(records / "manifest.json")["splits"]["validation"]["examples"]
    best = read_json(trained.out / "model/model.json")
    validation = next(epoch for epoch in best["history"] if epoch["epoch"] == best["best_epoch"])[
        "validation"
    ]
    in_points = 1 if trained.name == "qa" else 100
    assert result["runs"][0]["score"]["value"] == pytest.approx(in_points * validation["value"])


def test_its_metrics_for_vertex_ai_are_json(trained):
    converted = vertex_metrics(json.loads((trained.out / "metrics.json").read_text()))
    assert converted is None or json.loads(json.dumps(converted[1], allow_nan=False))


@pytest.mark.slow
def test_a_task_registered_in_one_line_is_retrained_under_kfp(program, bucket, tmp_path):
    (folder := tmp_path / 'a "b" c').mkdir()
    data = signs(folder)[0]

    def regraft_command(*arguments):
        environment = os.environ | {"PYTHONPATH": str(TOY)}
        return subprocess.run(
            [program, *arguments], env=environment, cwd=folder, capture_output=True, text=True
        )

    def week(out):
        return regraft_command(
            "run", data, "--out", out, "--mode", "scratch", "--split", "40/10/50", "--registry", "models"
        )

    first = week("out")
    assert "Verdict: promoted (version 1)" in first.stdout, first.stderr
    assert "Test accuracy 100.0%" in first.stdout
    assert "Executing task" in (folder / "out/work/run.log").read_text()
    assert regraft_command("predict", "models", "3").stdout.split()[1] == "positive"

    unchanged = week(f"{bucket}/out")
    assert "Verdict: unchanged" in unchanged.stdout, unchanged.stderr
    assert "fine_tune" not in unchanged.stderr
    assert storage.is_file(f"{bucket}/out/model/model.json")

    data.write_text("".join(data.read_text().splitlines(keepends=True)[::2]))
    half = week("out")
    assert half.returncode == 1
    assert "50.0% fewer than the 60 of version 1" in half.stderr
    assert json.loads((folder / "out/verdict.json").read_text())["outcome"] == "stopped"
