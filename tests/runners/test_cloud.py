"""The real Vertex AI and Kubeflow clients against loopback, judged by the requests that arrive."""

import importlib.metadata
import json
import os

import pytest
from apache_beam.options.pipeline_options import GoogleCloudOptions, WorkerOptions
from kfp import dsl
from support.paths import ROOT
from support.pictures import speckled, write_classes, write_files
from support.services import parsed, service
from support.standins import VertexAI
from support.standins.service import graphs
from support.standins.vertex_job import MAX_OUTPUT_BYTES
from support.tiny_bert import colour_rows, write_one_block, write_rows
from support.tiny_models import write_checkpoint

import regraft
from regraft import RegraftError, registry, storage
from regraft.checkpoints.locate import locate
from regraft.data.beam import options_from
from regraft.evaluation.metrics import Confusion, Evaluation
from regraft.objectives.class_scores import score
from regraft.runners import mirror, submission
from regraft.settings.file import read_settings_file
from regraft.steps._artifacts import location
from regraft.tasks.settings import PredictionSettings

EXAMPLES = ROOT / "deploy/examples"
VERSION = importlib.metadata.version("regraft")
JOBS = "/v1/projects/my-project/locations/us-central1/pipelineJobs"
ACCOUNT = "regraft-runs@my-project.iam.gserviceaccount.com"


@pytest.fixture
def settings(bucket, tmp_path):
    def make(example="vertex", cloud=None, **changes):
        stored = read_settings_file(str(EXAMPLES / f"{example}.yaml"))
        stored["cloud"] |= {"bucket": bucket} | (cloud or {})
        return regraft.Settings(
            **{"data": f"{bucket}/photos", "out": tmp_path / "My run", "model": f"{bucket}/model"}
            | stored
            | changes
        )

    return make


def submitted(make, example="vertex", **changes):
    with service(lambda method, path, body: (200, {"name": f"{path}/x"})) as vertex:
        result = regraft.run(make(example, {"endpoint": vertex.url}, **changes), quiet=True, wait=False)
    ((_, path, job, _),) = vertex.seen
    return path, job, result


def test_one_request_starts_a_run_in_which_only_the_networks_steps_hold_a_gpu(settings, bucket):
    path, job, result = submitted(settings, epochs=3)
    assert path.startswith(f"{JOBS}?pipelineJobId=regraft-my-run-")
    assert result.log.startswith(
        "https://console.cloud.google.com/vertex-ai/locations/us-central1/pipelines/runs/regraft-my-run-"
    )
    assert job["serviceAccount"] == ACCOUNT
    assert job["runtimeConfig"]["parameterValues"]["epochs"] == 3
    assert job["runtimeConfig"]["gcsOutputDirectory"] == result.model.replace("/model", "/steps")
    pipeline, containers = parsed(job["pipelineSpec"])
    gpus = {
        name: (c.resources.accelerator.type, c.resources.accelerator.count)
        for name, c in containers.items()
        if c.resources.accelerator.count
    }
    assert gpus == dict.fromkeys(("extract-features", "fine-tune", "evaluate"), ("NVIDIA_TESLA_T4", 1))
    assert all(
        ("REGRAFT_GPUS" in {v.name for v in c.env}) == (name in gpus) for name, c in containers.items()
    )
    assert {container.image for container in containers.values()} == {f"my-registry/regraft:{VERSION}-gpu"}
    assert (
        containers["preprocess"].resources.cpu_limit,
        containers["preprocess"].resources.memory_limit,
    ) == (4, 15)
    assert {name for name, t in pipeline.root.dag.tasks.items() if not t.caching_options.enable_cache} == {
        "check-inputs",
        "report",
    }


def test_account_network_key_and_labels_reach_the_pipeline_the_custom_job_and_dataflow(settings):
    _, job, _ = submitted(settings, "vertex-large")
    network, key = "projects/123456789/global/networks/private", settings("vertex-large").cloud.encryption_key
    wanted = [ACCOUNT, network, key, {"team": "vision"}]
    assert [
        job["serviceAccount"],
        job["network"],
        job["encryptionSpec"]["kmsKeyName"],
        job["labels"],
    ] == wanted

    pipeline, containers = parsed(job["pipelineSpec"])
    declared = job["pipelineSpec"]["components"]["comp-fine-tune"]["inputDefinitions"]["parameters"]
    custom = {name: parameter.get("defaultValue") for name, parameter in declared.items()}
    assert [
        custom[name] for name in ("service_account", "network", "encryption_spec_key_name", "labels")
    ] == wanted
    chief, workers = custom["worker_pool_specs"]
    assert (custom["strategy"], custom["restart_job_on_worker_restart"], workers["replica_count"]) == (
        "SPOT",
        True,
        3,
    )
    assert chief["machine_spec"] == {
        "machine_type": "g2-standard-24",
        "accelerator_type": "NVIDIA_L4",
        "accelerator_count": 2,
    }
    assert chief["container_spec"]["image_uri"] == f"my-registry/regraft:{VERSION}-gpu"
    assert {"name": "REGRAFT_GPUS", "value": "2"} in chief["container_spec"]["env"]
    assert set(pipeline.root.dag.tasks["fine-tune"].inputs.artifacts) == {
        "records",
        "start",
        "features",
        "backbone",
    }
    assert (
        containers["extract-features"].resources.accelerator.count,
        containers["fit-classifier"].resources.cpu_limit,
    ) == (0, 16)

    options = options_from(job["runtimeConfig"]["parameterValues"]["beam"])
    google, worker = options.view_as(GoogleCloudOptions), options.view_as(WorkerOptions)
    assert [google.service_account_email, worker.network, google.dataflow_kms_key, google.labels] == [
        ACCOUNT,
        "private",
        key,
        ["team=vision"],
    ]
    assert (worker.sdk_container_image, worker.max_num_workers) == (
        f"my-registry/regraft:{VERSION}-dataflow",
        50,
    )
    assert (options.get_all_options()["runner"], worker.subnetwork) == (
        "DataflowRunner",
        "regions/us-central1/subnetworks/private",
    )


def test_any_step_can_be_a_custom_job(settings, bucket):
    steps = {name: {"spot": True} for name in regraft.components.__all__}
    plan = submission.plan(settings(cloud={"steps": steps}, registry=f"{bucket}/models"))
    assert plan.pipeline.yaml.count(b"worker_pool_specs:") >= len(plan.pipeline.steps) == 13
    batch = submission.build_spec(PredictionSettings(**dict(plan.settings)), f"{bucket}/work")
    assert batch.yaml.count(b"worker_pool_specs:") == len(batch.steps) == 2


def test_the_dataflow_worker_has_the_launchers_beam():
    root = EXAMPLES.parent.parent
    (version,) = (
        line[len("apache-beam==") :]
        for line in (root / "constraints.txt").read_text().splitlines()
        if line.startswith("apache-beam==")
    )
    assert f"beam_python3.11_sdk:{version}\n" in (root / "Dockerfiles/Dockerfile").read_text()


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, r"quota: No\.\n.*Custom model training.* in us-central1"),
        (403, rf"roles/iam.serviceAccountUser on {ACCOUNT}"),
    ],
)
def test_a_refusal_names_its_remedy_and_is_not_retried(settings, status, message):
    with (
        service(lambda *_: (status, {"error": {"message": "No."}})) as vertex,
        pytest.raises(RegraftError, match=message),
    ):
        regraft.run(settings(cloud={"endpoint": vertex.url}), quiet=True)
    assert len(vertex.seen) == 1


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        ({"project": None, "image": None}, "needs --project, --image"),
        ({"projcet": "p"}, "Did you mean project"),
        ({"labels": {"Team": "x"}}, "only lower-case"),
        ({"steps": {"train": {}}}, "steps.train"),
        ({"steps": {"preprocess": {"gpus": 1}}}, "preprocess would not use a GPU"),
        ({"steps": {"fine_tune": {"gpus": 3}}}, "has no 3 x NVIDIA_TESLA_T4"),
        ({"steps": {"fine_tune": {"machine_type": "e2-standard-8"}}}, "T4 on e2-standard-8"),
        ({"bucket": "gs://no-such-bucket"}, "does not exist"),
    ],
)
def test_wrong_cloud_settings_fail_before_anything_is_submitted(settings, cloud, message):
    with pytest.raises(RegraftError, match=message):
        regraft.run(settings(cloud={"endpoint": "http://127.0.0.1:9"} | cloud), quiet=True)


def test_every_problem_is_told_at_once(settings, tmp_path):
    cloud = {"endpoint": "http://127.0.0.1:9", "bucket": "gs://no-such-bucket", "service_account": "runs"}
    cloud |= {"project": None, "steps": {"fine_tune": {"gpus": 3}, "evaluate": {"gpus": 5}}}
    with pytest.raises(RegraftError) as raised:
        regraft.run(settings(cloud=cloud, data=tmp_path / "gone"), quiet=True)
    for part in (
        "needs --project",
        "whole e-mail",
        "no 3 x",
        "no 5 x",
        "does not exist",
        "gone was not found",
    ):
        assert part in str(raised.value)


def test_steps_are_retried_and_write_with_the_key_but_the_exit_task_is_not_retried(settings, bucket):
    _, job, _ = submitted(settings, "vertex-large", registry=f"{bucket}/models")
    _, containers = parsed(job["pipelineSpec"])
    tasks = {name: task for graph in graphs(job["pipelineSpec"]) for name, task in graph.items()}
    assert {name for name in containers if "retryPolicy" not in tasks[name]} == {"conclude"}
    variables = {variable.name: variable.value for variable in containers["conclude"].env}
    assert variables["REGRAFT_KMS_KEY"] == settings("vertex-large").cloud.encryption_key
    assert not os.environ.get("REGRAFT_KMS_KEY")


@pytest.mark.slow
def test_a_dry_run_needs_no_credentials_and_no_bucket(cli, photos, tmp_path):
    environment = os.environ | {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:9"}
    flags = ["--config", EXAMPLES / "vertex-large.yaml", "--accelerator", "NVIDIA_TESLA_A100", "--dry-run"]
    printed = cli("run", photos, "--out", tmp_path / "out", *flags, env=environment).stdout
    for part in (
        "4 x a2-highgpu-2g, 2 x NVIDIA_TESLA_A100, spot",
        f"{ACCOUNT}: roles/dataflow.worker",
        "Would stage 90 files",
    ):
        assert part in printed
    assert not (tmp_path / "out").exists()


def waited_for(make, cloud=None, **changes):
    with VertexAI() as vertex:
        return regraft.run(
            make(cloud={"endpoint": vertex.url, "accelerator": "none"} | (cloud or {}), **changes)
        )


@pytest.mark.slow
def test_local_images_and_a_checkpoint_are_staged_run_through_the_gate_and_fetched(
    settings, photos, bucket, tmp_path, capfd
):
    listed = tmp_path / "list.csv"
    listed.write_text(
        "kind;where\n" + "".join(f"{p.parent.name};{p}\n" for p in photos.glob("*/*")) + "red;gone.png\n"
    )
    model = write_checkpoint(tmp_path / "model", "dinov2")
    result = waited_for(
        settings,
        data=listed,
        label_column="kind",
        model=model,
        split="60/20/20",
        mode="features",
        registry=f"{bucket}/models",
    )
    assert result.metrics["accuracy"] == 1.0
    assert result.model == tmp_path / "My run/model"
    assert result.verdict["outcome"] == "promoted"
    assert (
        registry.existing(f"{bucket}/models").history().current.image == f"my-registry/regraft:{VERSION}-gpu"
    )
    assert "91 rows = 90 written + 0 duplicates + 1 rejected" in result.report.read_text()
    assert regraft.load(result.model).predict(photos / "red/000.png")[0].label == "red"
    assert "promote succeeded" in capfd.readouterr().err


@pytest.mark.slow
def test_questions_run_from_the_bucket_too(settings, bucket, tmp_path):
    data, model = (
        write_rows(tmp_path / "q.json", colour_rows(90)),
        write_one_block(tmp_path / "bert") / "bert_model.ckpt",
    )
    result = waited_for(settings, data=data, model=model, out=f"{bucket}/out", epochs=1)
    assert (
        len(json.loads(storage.read_bytes(f"{bucket}/out/predictions.json")))
        == result.metrics["examples"]
        > 0
    )
    assert any(entry.name.startswith("tensorboard/") for entry in storage.walk(f"{bucket}/out/work"))


def test_a_failed_step_gives_its_own_cause(settings):
    with pytest.raises(RegraftError, match=r"(?s)photos was not found.*The logs are at https://console"):
        waited_for(settings, mode="scratch")


def test_a_deleted_work_folder_is_not_served_from_vertexs_cache(bucket, photos):
    def code():
        return regraft.components.check_inputs.python_func(
            data=str(photos), work=f"{bucket}/work", model="resnet18", mode="scratch"
        ).code

    before = code()
    assert code() == before
    storage.remove_folder(f"{bucket}/work")
    assert code() != before


def test_a_gpus_own_machine_brings_its_gpus(settings):
    cloud = settings(cloud={"steps": {"fine_tune": {"machine_type": "a2-highgpu-2g"}}}).cloud
    assert cloud.machine("fine_tune", "vertex").describe() == "a2-highgpu-2g, 2 x NVIDIA_TESLA_A100"


@pytest.mark.slow
def test_staging_again_sends_only_what_changed(settings, tmp_path, capfd):
    data = write_classes(tmp_path / "in", {"a": 3, "b": 3})
    chosen = settings(data=data, model=write_checkpoint(tmp_path / "model", "vit"))
    mirror.upload(submission.plan(chosen).uploads)
    write_files(data, {"a/000.png": speckled(99)})
    (data / "b/001.png").unlink()
    mirror.upload((plan := submission.plan(chosen)).uploads)
    assert [line.rpartition("(")[2] for line in capfd.readouterr().err.splitlines() if "sent" in line][
        2:
    ] == ["1 sent)", "0 sent)"]
    assert len(list(storage.walk(plan.pipeline.parameters["data"]))) == 5
    assert (
        locate(plan.pipeline.parameters["model"]).fingerprint == locate(str(tmp_path / "model")).fingerprint
    )


@pytest.mark.slow
def test_kubeflow_gets_the_same_steps_with_kubernetes_name_for_a_gpu(settings, monkeypatch):
    monkeypatch.setenv("REGRAFT_KUBEFLOW_TOKEN", "secret")
    failed = {"run_id": "r1", "state": "FAILED", "error": {"message": "Out of nodes."}}
    answers = {
        "healthz": {"multi_user": False},
        "experiments": {"experiment_id": "e1"},
        "runs": {"run_id": "r1"},
        "r1": failed,
    }
    with (
        service(lambda method, path, body: (200, answers[path.rpartition("/")[2]])) as kubeflow,
        pytest.raises(RegraftError, match=r"Out of nodes.\nThe logs are at http://127.*/#/runs/details/r1"),
    ):
        regraft.run(settings("kubeflow", {"endpoint": kubeflow.url}), quiet=True)
    ((run, headers),) = (
        (body, headers)
        for _, path, body, headers in kubeflow.seen
        if path.startswith("/apis/v2beta1/runs") and body
    )
    pipeline, containers = parsed(run["pipeline_spec"]["pipeline_spec"])
    assert (containers["fine-tune"].resources.accelerator.type, containers["fine-tune"].image) == (
        "nvidia.com/gpu",
        f"my-registry/regraft:{VERSION}-gpu",
    )
    assert not pipeline.root.dag.tasks["check-inputs"].caching_options.enable_cache
    assert containers["fine-tune"].resources.cpu_limit == 8
    assert containers.keys() == parsed(submitted(settings)[1]["pipelineSpec"])[1].keys()
    assert (run["runtime_config"]["pipeline_root"][-6:], headers["authorization"]) == (
        "/steps",
        "Bearer secret",
    )


def test_under_kubeflows_launcher_artifacts_stay_local(monkeypatch):
    assert location(dsl.Model(uri="gs://b/m")) == "gs://b/m"
    monkeypatch.setenv("KFP_POD_NAME", "pod")
    assert location(dsl.Model(uri="gs://b/m")) == "/gcs/b/m"


def test_a_step_that_was_given_a_gpu_fails_without_one(monkeypatch):
    monkeypatch.setenv("REGRAFT_GPUS", "1")
    with pytest.raises(RegraftError, match="asked for 1 GPU, and TensorFlow can use 0"):
        regraft.components.fine_tune.python_func(records=None, model=None)


@pytest.mark.parametrize("classes", [50, 764])
def test_evaluates_metadata_stays_under_vertexs_limit(classes):
    labels = [f"{'class ' * 40}{n}" for n in range(classes)]
    scores = score(labels, labels, labels)
    result = Evaluation(scores.model_dump(), "", Confusion(labels, scores.confusion_matrix))
    logged = dsl.ClassificationMetrics()
    if matrix := result.small_confusion():
        logged.log_confusion_matrix(matrix.labels, matrix.counts)
    assert len(json.dumps([result.headline(), logged.metadata])) < MAX_OUTPUT_BYTES / 2


def test_a_stopped_run_in_a_cloud_brings_home_its_verdict(settings, bucket, tmp_path):
    with pytest.raises(RegraftError, match=r"(?s)photos was not found.*The logs are at https://console"):
        waited_for(settings, mode="scratch", registry=f"{bucket}/models")
    verdict = json.loads((tmp_path / "My run/verdict.json").read_text())
    assert verdict["outcome"] == "stopped"
    assert "photos was not found" in verdict["reasons"][0]
    assert registry.existing(f"{bucket}/models").history().entries[0].reasons == verdict["reasons"]
