"""Batch prediction as a pipeline: in one's own graph, on both services, on a schedule and on Dask."""

import json
import shutil
import uuid

import pytest
from kfp import dsl
from support.csv_files import read_rows
from support.dask_servers import dask_cluster
from support.model_versions import add_version
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.release_files import command
from support.spec_runner import compiled, execute
from support.standins import Kubeflow, VertexAI, kill

from regraft import RegraftError, components, storage
from regraft.pipelines import batch_prediction

STRANGERS = {f"{n}.png": speckled(n, (230, 230, 20)) for n in range(20)}


def labels_in(folder):
    return [row["label"] for row in read_rows(f"{folder}/predictions.csv")]


def test_the_component_takes_a_trained_model_in_ones_own_pipeline(colour_model, tmp_path):
    @dsl.pipeline
    def mine(model: dsl.Model, data: str):
        components.batch_predict(trained=model, data=data, threshold="1")

    data = write_classes(tmp_path / "in", {"red": 2})
    step = execute(compiled(mine), tmp_path, {"data": str(data)}, {"model": colour_model}).steps[
        "batch-predict"
    ]
    assert labels_in(step.artifacts["predictions"]["uri"]) == ["", ""]
    assert step.artifacts["metrics"]["metadata"] == {"rows": 2, "predicted": 2, "rejected": 0, "abstained": 2}


def test_the_pipeline_fails_on_drift_only_after_it_has_left_its_results(colour_model, tmp_path):
    given = {"model": colour_model, "data": str(write_files(tmp_path / "in", STRANGERS))}
    given |= {"results": str(tmp_path / "out"), "fail_on_drift": True}
    with pytest.raises(RegraftError, match=r"was given\.\n100\.0% of the inputs are unlike"):
        execute(compiled(batch_prediction()), tmp_path / "steps", given)
    assert len(labels_in(tmp_path / "out")) == 20


def test_the_pipeline_fails_on_rejected_rows_only_after_it_has_left_its_results(colour_model, tmp_path):
    data = write_files(write_classes(tmp_path / "in", {"red": 2}), {"a.png": b"junk", "b.png": b""})
    given = {"model": colour_model, "data": str(data), "results": str(tmp_path / "out")}
    with pytest.raises(RegraftError, match="2 of 4 rows were rejected, over the limit of 25%"):
        execute(compiled(batch_prediction()), tmp_path / "steps", given | {"max_rejected": 0.25})
    assert labels_in(tmp_path / "out") == ["red", "red"]


@pytest.mark.slow
def test_without_a_reference_no_runner_starts_what_cannot_pass(colour_model, photos, bucket, tmp_path):
    model = shutil.copytree(colour_model, tmp_path / "model", ignore=shutil.ignore_patterns("reference.*"))
    given = {
        "model": str(model),
        "data": str(photos),
        "results": str(tmp_path / "out"),
        "fail_on_drift": True,
    }
    with pytest.raises(RegraftError, match="leave out --fail-on-drift"):
        execute(compiled(batch_prediction()), tmp_path / "steps", given)
    with VertexAI() as vertex:
        for flags in (["--on", "vertex", *vertex_flags(vertex, bucket)], ["--on", "docker"]):
            with pytest.raises(RegraftError, match="leave out --fail-on-drift"):
                command("predict", model, photos, "--out", tmp_path / "out", "--fail-on-drift", *flags)
    assert not vertex.jobs
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_local_list_and_model_are_staged_for_kubeflow_and_a_killed_step_is_retried(
    colour_model, minio, tmp_path
):
    write_classes(tmp_path, {"red": 1, "blue": 1})
    (data := tmp_path / "list.csv").write_text("image\nred/000.png\ngone.png\nblue/000.png\n")
    with Kubeflow() as cluster:
        cluster.faults["batch-predict"] = [kill()]
        flags = "--on", "kubeflow", "--endpoint", cluster.url, "--image", "my/image:1", "--wait", "--json"
        summary = json.loads(command("predict", colour_model, data, "--out", tmp_path / "out", *flags))
    assert cluster.jobs[0].exit_codes("batch-predict") == [137, 0]
    assert labels_in(tmp_path / "out") == ["red", "blue"]
    assert (summary["rows"], summary["rejected"]) == (3, 1)
    assert summary["data"][0].endswith(str(data))


def vertex_flags(vertex, bucket):
    flags = {"project": "my-project", "region": "us-central1", "bucket": bucket, "endpoint": vertex.url}
    flags |= {"service-account": "runs@example.com", "image": "my/image:1", "accelerator": "none"}
    return [text for name, value in flags.items() for text in (f"--{name}", value)]


@pytest.mark.parametrize(
    ("flag", "broken", "message"),
    [
        ("--fail-on-drift", {}, "inputs have drifted"),
        pytest.param(
            "--max-rejected=0.05", {"a.png": b"", "b.png": b""}, "the limit of 5%", marks=pytest.mark.slow
        ),
    ],
)
def test_a_run_on_vertex_fails_once_and_is_fetched(flag, broken, message, colour_model, bucket, tmp_path):
    data, out = write_files(tmp_path / "in", STRANGERS | broken), tmp_path / "out"
    with VertexAI() as vertex, pytest.raises(RegraftError, match=message):
        flags = "--on", "vertex", "--wait", flag, *vertex_flags(vertex, bucket)
        command("predict", colour_model, data, "--out", out, *flags)
    (job,) = vertex.jobs
    assert job.state == "failed"
    assert (job.exit_codes("batch-predict"), job.exit_codes("check-drift")) == ([0], [1])
    assert len(labels_in(out)) == 20


@pytest.mark.parametrize("platform", ["vertex", "kubeflow"])
@pytest.mark.slow
def test_a_schedule_takes_each_days_data_and_current_model(platform, colour_model, request, tmp_path):
    if platform == "vertex":
        root, service = request.getfixturevalue("bucket"), VertexAI()
    else:
        request.getfixturevalue("minio")
        root, service = f"s3://mlpipeline/{uuid.uuid4().hex}", Kubeflow()
    add_version(colour_model, f"{root}/models")
    usual = list(COLOURS) * 20
    for number, colour in enumerate(usual):
        storage.write_bytes(f"{root}/new/{number:02}.png", speckled(number, COLOURS[colour]))
    with service:
        flags = ["--endpoint", service.url, "--image", "my/image:1"]
        flags = (
            [*vertex_flags(service, root), "--notify", "team@example.com"] if platform == "vertex" else flags
        )
        flags += ["--on", platform, "--cron", "0 2 * * *", "--out", f"{root}/out", "--fail-on-drift"]
        command("schedule", "predict", "nightly", f"{root}/models", f"{root}/new", *flags)
        assert service.fire("regraft-nightly").state == "succeeded", service.jobs[-1].explain()
        add_version(colour_model, f"{root}/models", str.upper)
        for name, data in STRANGERS.items():
            storage.write_bytes(f"{root}/new/x{name}", data)
        assert service.fire("regraft-nightly").state == "failed"
    first, second = (path.removesuffix("/batch.json") for path in storage.glob(f"{root}/out/2*/batch.json"))
    assert (labels_in(first), labels_in(second)[0], len(labels_in(second))) == (usual, "BLUE", 80)
    assert json.loads(storage.read_bytes(f"{second}/batch.json"))["model_version"] == "2"


def test_a_schedule_refuses_data_on_this_machine(colour_model, photos, bucket):
    with VertexAI() as vertex, pytest.raises(RegraftError, match="A schedule cannot read"):
        flags = *vertex_flags(vertex, bucket), "--cron", "0 2 * * *", "--notify", "none"
        command("schedule", "predict", "nightly", colour_model, photos, *flags)


@pytest.mark.sweep
def test_dask_workers_give_the_rows_of_a_local_run(colour_model, s3_bucket, tmp_path):
    data = write_files(write_classes(tmp_path / "in", {"red": 300, "blue": 300}), {"bad.png": b"junk"})
    command("predict", colour_model, data, "--out", tmp_path / "local")
    with dask_cluster(tmp_path, workers=2) as address:
        command("predict", colour_model, data, "--out", f"{s3_bucket}/out", "--beam", f"dask {address}")
    for name in ("predictions.csv", "rejected.csv"):
        assert storage.read_bytes(f"{s3_bucket}/out/{name}") == (tmp_path / "local" / name).read_bytes()
    copies = [row["image"] for row in read_rows(f"{s3_bucket}/out/to_label.csv")]
    assert len(copies) == 100
    assert all(storage.is_file(f"{s3_bucket}/out/{name}") for name in copies)
    assert not storage.is_folder(f"{s3_bucket}/out/.regraft-resume")


@pytest.mark.slow
def test_a_local_pattern_is_staged_and_its_dated_results_stand_alone(colour_model, bucket, tmp_path):
    pattern = write_classes(tmp_path / "in", {"red": 1, "blue": 1}) / "*/*.png"
    with VertexAI() as vertex:
        flags = "--on", "vertex", "--wait", "--dated", "--json", *vertex_flags(vertex, bucket)
        out = json.loads(command("predict", colour_model, pattern, "--out", tmp_path / "out", *flags))["out"]
    assert out.startswith(f"{tmp_path}/out/20")
    assert labels_in(out) == ["blue", "red"]
    assert [storage.is_file(f"{out}/{row['image']}") for row in read_rows(f"{out}/to_label.csv")] == [
        True
    ] * 2
