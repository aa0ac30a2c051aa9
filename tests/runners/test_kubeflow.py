"""Runs on a stock Kubeflow: the real client submits, and a stand-in executes the YAML against MinIO."""

import json
import os
import shutil
import uuid

import pytest
import yaml
from kfp import dsl
from support.pictures import COLOURS, speckled, write_files
from support.servers import Site
from support.services import parsed
from support.standins import FAIL, LOSE, Kubeflow, Node, kill
from support.tiny_models import write_checkpoint
from support.toy_weeks import register, write_numbers

import regraft
from regraft import RegraftError, registry, storage
from regraft.registry.verify import verify
from regraft.runners import mirror, submission
from regraft.runners.compile import compile_pipeline
from regraft.runners.kubeflow_client import Connection
from regraft.storage.types import RETRY_VARIABLE

pytestmark = pytest.mark.usefixtures("minio")


@pytest.fixture
def models():
    return f"s3://mlpipeline/{uuid.uuid4().hex}"


@pytest.fixture
def numbers(tmp_path, monkeypatch):
    """The folder of a volume with data for the toy task, whose steps take milliseconds."""
    register(monkeypatch)
    (tmp_path / "volume").mkdir()
    return {"numbers": write_numbers(tmp_path / "volume/a.numbers").parent}


@pytest.fixture
def toy(numbers, tmp_path):
    def settings(cluster, cloud=None, **changes):
        cloud = {"endpoint": cluster.url, "image": "my/image:1", "volumes": {"numbers": "/data"}} | (
            cloud or {}
        )
        given = {"data": "/data/a.numbers", "out": tmp_path / "out", "mode": "scratch", "split": "40/10/50"}
        return regraft.Settings(**given | changes, on="kubeflow", cloud=cloud)

    return settings


def outcomes(models):
    return [entry.outcome for entry in registry.existing(models).history().entries]


@pytest.mark.slow
def test_photos_are_staged_and_retrained_with_only_an_endpoint_and_an_image(
    photos, one_layer_backbone, models, tmp_path
):
    data, odd = shutil.copytree(photos, tmp_path / "photos"), 'no "such"\\layer\there'
    given = {"data": data, "out": tmp_path / "out", "model": one_layer_backbone, "mode": "features"}
    given |= {"split": "60/20/20", "registry": models, "on": "kubeflow", "sheet": odd}
    with Kubeflow("2.14.3") as cluster:
        settings = regraft.Settings(**given, cloud={"endpoint": cluster.url, "image": "my/image:1"})
        result = regraft.run(settings, quiet=True)
        write_files(data, {"red/new.png": speckled(99, COLOURS["red"])})
        cluster.faults["preprocess"] = [kill()]
        again = regraft.run(settings, quiet=True)
        first, second = cluster.jobs
        for task, name, manifest in (
            ("preprocess", "records", "manifest"),
            ("extract-features", "features", "features"),
        ):
            files = second.files(task, name)
            assert files.keys() == {f"{manifest}.json", "address.json"}
            address = json.loads(files["address.json"])["address"]
            assert address.startswith(f"{second.parameters['work']}/")
            assert storage.glob(f"{address}/train-*")
    assert [result.verdict["outcome"], again.verdict["version"]] == ["promoted", 2]
    assert regraft.load(again.model).predict(photos / "red/000.png")[0].label == "red"
    assert first.parameters["data"].startswith("s3://mlpipeline/regraft/staged/")
    assert first.root == "minio://mlpipeline/v2/artifacts"
    assert {attempt.pod.env["REGRAFT_STEP_AWS_ENDPOINT_URL"] for attempt in first.attempts} == {
        "http://minio-service.kubeflow:9000"
    }
    # The launcher shares the pod's variables, and would prefer these to its role.
    assert not [name for attempt in first.attempts for name in attempt.pod.env if name.startswith("AWS_")]
    assert second.exit_codes("preprocess") == [137, 0]
    assert "strip-head" in second.cached
    assert registry.existing(models).history().versions[2].inputs.settings["sheet"] == odd
    assert verify(registry.existing(models)).damaged == []
    assert storage.read_bytes(f"{models}/versions/2/report.html") == again.report.read_bytes()


@pytest.mark.slow
def test_a_multi_user_install_keeps_a_namespaces_files_where_its_keys_reach(toy, numbers, monkeypatch):
    with Kubeflow("2.16.1", tokens={"token": "vision"}, behind_ui=True, volumes=numbers) as cluster:
        with pytest.raises(RegraftError, match=r"multi-user install\. Give your --namespace"):
            regraft.run(toy(cluster), quiet=True)
        settings = toy(cluster, {"namespace": "vision", "service_account": "default-editor"})
        with pytest.raises(RegraftError, match=r"answered 401.*\nPut a token in REGRAFT_KUBEFLOW_TOKEN"):
            regraft.run(settings, quiet=True)
        monkeypatch.setenv("REGRAFT_KUBEFLOW_TOKEN", "token")
        assert regraft.run(settings, quiet=True).metrics["accuracy"] == 1
    (job,) = cluster.jobs
    assert job.parameters["work"].startswith("s3://mlpipeline/private/vision/regraft/runs/out-")
    assert job.request["service_account"] == "default-editor"
    assert job.attempts[0].pod.env["REGRAFT_STEP_AWS_ENDPOINT_URL"] == "http://seaweedfs.kubeflow:9000"


@pytest.mark.parametrize("version", [pytest.param("2.5.0", marks=pytest.mark.sweep), "2.18.0"])
@pytest.mark.slow
def test_each_step_may_die_after_its_work_and_the_run_has_one_outcome(toy, numbers, models, version):
    steps = ("check-inputs", "preprocess", "check-changes", "count-records", "fine-tune", "evaluate")
    with Kubeflow(version, volumes=numbers) as cluster:
        for week in ("promoted", "unchanged"):
            cluster.faults |= {step: [kill()] for step in (*steps, "promote", "report")}
            assert regraft.run(toy(cluster, registry=models), quiet=True).verdict["outcome"] == week
        assert cluster.jobs[0].exit_codes("promote") == [137, 0]
    assert outcomes(models) == ["promoted", "unchanged"]
    assert storage.is_folder(f"{models}/versions/1")
    assert not storage.is_folder(f"{models}/versions/2")


@pytest.mark.slow
def test_a_cause_is_taken_back_when_the_retry_succeeds(toy, numbers, models):
    data = numbers["numbers"] / "a.numbers"
    data.rename(late := data.with_name("late"))

    class Faults(list):
        def __bool__(self):  # asked before each attempt
            if cluster.jobs[-1].attempts:
                late.rename(data)
            return False

    with Kubeflow("2.18.0", volumes=numbers) as cluster:
        cluster.faults |= {"check-inputs": Faults(), "fine-tune": [LOSE, FAIL]}
        assert regraft.run(toy(cluster, registry=models), quiet=True).verdict["outcome"] == "promoted"
        assert cluster.finish().exit_codes("check-inputs") == [1, 0]


def test_a_stopped_run_fails_with_its_own_cause_and_leaves_its_verdict(toy, numbers, models, tmp_path):
    with Kubeflow(volumes=numbers) as cluster, pytest.raises(RegraftError, match=r"gone.numbers.*\nThe logs"):
        regraft.run(toy(cluster, data="/data/gone.numbers", registry=models), quiet=True)
    assert outcomes(models) == ["stopped"]
    assert "gone.numbers" in json.loads((tmp_path / "out/verdict.json").read_text())["reasons"][0]


def test_a_cluster_that_gives_a_run_no_id_stops_it_before_training(toy, numbers, models):
    with (
        Kubeflow("2.4.1", volumes=numbers) as cluster,
        pytest.raises(RegraftError, match="gives a run no id"),
    ):
        regraft.run(toy(cluster, registry=models), quiet=True)
    assert cluster.jobs[0].exit_codes("fine-tune") == []


def test_a_first_step_that_cannot_say_why_it_failed_names_what_to_check(toy, numbers, capfd):
    with (
        Kubeflow(volumes=numbers) as cluster,
        pytest.raises(RegraftError, match=r"first step failed.*secret"),
    ):
        regraft.run(toy(cluster, {"store_secret": "misspelt"}))
    assert "with the secret misspelt" in capfd.readouterr().err


@pytest.mark.slow
def test_a_run_whose_results_could_not_be_copied_is_not_green(toy, numbers, models):
    with Kubeflow(volumes=numbers) as cluster:
        for _ in ("promoted", "unchanged"):
            cluster.faults |= {name: [FAIL] for name in ("conclude", "conclude-2", "conclude-3")}
            with pytest.raises(RegraftError, match="The run failed"):
                regraft.run(toy(cluster, registry=models), quiet=True)
    assert outcomes(models) == ["promoted", "unchanged"]


def test_shards_that_were_deleted_behind_the_cache_name_the_remedy(photos, tmp_path, monkeypatch, models):
    monkeypatch.setenv("KFP_POD_NAME", "pod")
    apart, whole = dsl.Dataset(uri=str(tmp_path / "apart")), dsl.Dataset(uri=str(tmp_path / "whole"))
    counts = dsl.Metrics(uri=str(tmp_path / "counts"))
    regraft.components.preprocess.python_func(apart, str(photos), split="none", work=models)
    regraft.components.preprocess.python_func(whole, str(photos), split="none")
    for records in (apart, whole):
        counts.metadata.clear()
        regraft.components.count_records.python_func(records, counts)
        assert sum(counts.metadata.values()) == 90
    storage.remove_folder(f"{models}/shards")
    with pytest.raises(RegraftError, match="Delete the whole work folder"):
        regraft.components.count_records.python_func(apart, counts)


@pytest.mark.slow
def test_the_pods_get_what_is_named_in_fields_that_an_old_cluster_knows(toy, numbers):
    cloud = {"store_secret": "keys", "store_secret_keys": ["id", "key"], "pull_secrets": ["registry"]}
    cloud |= {"store_endpoint": "http://minio-service.kubeflow.svc:9000", "node_selector": {"team": True}}
    cloud |= {"tolerations": [{"key": "spot", "operator": "Exists"}]}
    training = {"gpus": 2, "cpus": 12, "node_selector": {"pool": "gpu"}, "tolerations": [{"key": "gpu"}]}
    nodes = [Node(labels={"team": "true"}, taints=("spot",))]
    with Kubeflow("2.5.0", nodes=nodes, volumes=numbers) as cluster:
        cluster.secrets = {
            "keys": dict(zip(("id", "key"), cluster.secrets.popitem()[1].values(), strict=True))
        }
        assert regraft.run(toy(cluster, cloud), quiet=True).metrics["accuracy"] == 1
        regraft.run(toy(cluster, cloud | {"steps": {"fine_tune": training}}), quiet=True, wait=False)
    pod, other = (cluster.jobs[1].configs[f"exec-{name}"] for name in ("fine-tune", "evaluate"))
    assert pod["imagePullSecret"] == [{"secretName": "registry"}]
    assert pod["nodeSelector"] == {"labels": {"team": "true", "pool": "gpu"}}
    assert [toleration["key"] for toleration in pod["tolerations"]] == ["spot", "gpu"]
    assert [(mount["mountPath"], mount["medium"]) for mount in pod["emptyDirMounts"]] == [
        ("/dev/shm", "Memory")
    ]
    assert "emptyDirMounts" not in other
    resources = parsed(cluster.jobs[1].spec)[1]["fine-tune"].resources
    assert (resources.accelerator.type, resources.accelerator.count, resources.cpu_limit) == (
        "nvidia.com/gpu",
        2,
        12,
    )


def test_every_problem_is_told_at_once_and_nothing_is_sent(tmp_path, monkeypatch):
    with Kubeflow("2.4.1") as cluster:
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        given = {"data": tmp_path / "gone", "out": tmp_path / "out", "registry": "models", "on": "kubeflow"}
        with pytest.raises(RegraftError) as raised:
            regraft.run(
                regraft.Settings(**given, cloud={"endpoint": cluster.url, "kubeflow_version": "2.4"}),
                quiet=True,
            )
    for part in (
        "needs --image",
        "Give --registry a folder like s3://mlpipeline/models.",
        "2.4 gives a run no id",
        "port-forward -n kubeflow svc/minio-service 9000:9000",
        "gone was not found",
    ):
        assert part in str(raised.value)
    assert {method for method, *_ in cluster.seen} == {"GET"}


def test_a_sign_in_page_or_a_closed_port_is_named(toy):
    with Site() as site:
        site.files["apis/v2beta1/healthz"] = b"<html>Sign in</html>"
        with pytest.raises(RegraftError, match="answers with a web page"):
            regraft.run(toy(site), quiet=True)
    with pytest.raises(RegraftError, match="No Kubeflow Pipelines answers"):
        regraft.run(toy(site), quiet=True)


def test_a_lost_connection_says_that_the_run_goes_on(toy, numbers, monkeypatch):
    monkeypatch.setenv(RETRY_VARIABLE, "0.2")
    with Kubeflow(volumes=numbers) as cluster:
        cluster.answer = lambda request, answer=cluster.answer: (
            (cluster.outages.extend([("GET", "")] * 99) if request.path.endswith("/runs") else None)
            or answer(request)
        )
        with pytest.raises(RegraftError, match=r"(?s)answered 500.*The run goes on at http"):
            regraft.run(toy(cluster), quiet=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_data": __file__}, "on a volume of the cluster"),
        ({"data": "/data/$$.numbers"}, "would expand"),
    ],
)
def test_what_a_pod_could_not_read_is_refused(toy, changes, message):
    with Kubeflow() as cluster, pytest.raises(RegraftError, match=message):
        regraft.run(toy(cluster, **changes), quiet=True)
    assert cluster.jobs == []


@pytest.mark.parametrize(
    ("submitters", "cloud", "steps"),
    [
        ("https://store.example.com", {}, "http://seaweedfs.kubeflow:9000"),
        ("https://store.example.com", {"bucket": "s3://mine"}, "https://store.example.com"),
        (
            "http://localhost:9000",
            {"bucket": "minio://mine", "kubeflow_version": "2.15"},
            "http://minio-service.kubeflow:9000",
        ),
        ("http://minio-service.kubeflow:9000", {}, "http://minio-service.kubeflow:9000"),
        ("", {"bucket": "s3://mine"}, None),
        ("", {"bucket": "gs://mine"}, None),
    ],
)
def test_where_steps_reach_the_store(tmp_path, monkeypatch, submitters, cloud, steps):
    monkeypatch.setenv("AWS_ENDPOINT_URL", submitters)
    compile_pipeline(
        regraft.Settings(on="kubeflow", mode="scratch", cloud=cloud), str(path := tmp_path / "p.yaml")
    )
    spec, *platforms = yaml.load_all(path.read_text(), yaml.CSafeLoader)
    container = parsed(spec)[1]["fine-tune"]
    assert {variable.name: variable.value for variable in container.env}.get(
        "REGRAFT_STEP_AWS_ENDPOINT_URL"
    ) == steps
    on_google = cloud.get("bucket") == "gs://mine"
    assert ("mlpipeline-minio-artifact" in str(platforms)) != on_google
    assert (container.resources.cpu_limit, container.resources.accelerator.count) == (
        (8, 1) if on_google else (0, 0)
    )
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in path.read_text()


@pytest.mark.slow
def test_a_hub_model_is_staged_by_the_submitter_and_only_named_by_a_dry_run(cli, photos, tmp_path):
    commit, stored = "c" * 40, tmp_path / "hub/models--team--private"
    write_checkpoint(stored / "snapshots" / commit, "vit")
    write_files(stored, {"refs/main": commit.encode()})
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with Kubeflow() as cluster:
        flags = [photos, "--out", tmp_path / "out", "--on", "kubeflow", "--model", "team/private"]
        flags += ["--endpoint", cluster.url, "--image", "my/image:1"]
        assert "Would download team/private" in cli("run", *flags, "--dry-run", env=environment).stdout
        assert cluster.seen == []
        done = cli("run", *flags, env=environment)
    assert done.returncode == 0, done.stderr
    staged = cluster.jobs[0].parameters["model"]
    assert staged == f"s3://mlpipeline/regraft/staged/hub/team/private@{commit}"
    assert {"config.json", "model.safetensors"} <= set(storage.names_in(staged))


def test_a_large_file_is_not_staged_twice(tmp_path, models, capfd):
    (large := tmp_path / "large").write_bytes(bytes(9 << 20))  # in parts, so its ETag is no MD5
    for content in (None, None, bytes(10 << 20)):
        if content:
            large.write_bytes(content)
        mirror.upload({models: {"large": str(large)}})
    assert [line.rpartition("(")[2] for line in capfd.readouterr().err.splitlines() if "sent" in line] == [
        "1 sent)",
        "0 sent)",
        "1 sent)",
    ]
    assert storage.stat(f"{models}/large").size == 10 << 20


def test_an_out_in_another_kind_of_store_is_fetched_to(toy):
    with Site() as nowhere:
        assert (
            submission.results_folder(toy(nowhere, {"bucket": "s3://mine"}, out="s3://other/x"))
            == "s3://other/x"
        )
        folder = submission.results_folder(toy(nowhere, {"bucket": "s3://mine"}, out="gs://other/x"))
    assert folder.startswith("s3://mine/regraft/runs/x-")


@pytest.mark.slow
def test_waiting_outlasts_a_server_that_is_away_for_a_while(toy, numbers):
    with Kubeflow(volumes=numbers) as cluster:
        url = regraft.run(settings := toy(cluster), quiet=True, wait=False).log
        run = url.rpartition("/")[2]
        cluster.outages += [("GET", run)] * 2
        assert Connection(settings.cloud).get_run(run).run_id == run
        assert not cluster.outages
