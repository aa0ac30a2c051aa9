"""The stand-ins for Kubeflow and Vertex AI behave as the services do, on pipelines that are not ours."""

import json
import warnings

import kfp
import kfp_server_api
import pytest
import requests
from kfp import compiler, dsl, kubernetes
from support.spec_runner import compiled
from support.standins import FAIL, LOSE, Kubeflow, Node, Subprocesses, VertexAI, kill

component = dsl.component(base_image="python:3.11", install_kfp_package=False)
PARENT = "projects/my-project/locations/us-central1"


@component
def write(text: str, note: dsl.Output[dsl.Artifact]) -> str:
    import pathlib

    pathlib.Path(note.path, "inner").mkdir(parents=True)
    pathlib.Path(note.path, "inner/text").write_text(text)
    return text


@component
def read(note: dsl.Input[dsl.Artifact]) -> str:
    import pathlib

    file = pathlib.Path(note.path, "inner/text")
    return file.read_text() if file.exists() else "nothing"


@component
def say(text: str) -> str:
    return text


@component
def variables() -> dict:
    import os

    return dict(os.environ)


@component
def sum_up(status: dsl.PipelineTaskFinalStatus) -> str:
    return status.state


@dsl.pipeline
def relay(text: str):
    with dsl.ExitHandler(sum_up().set_caching_options(False)):
        read(note=write(text=text).set_retry(2).outputs["note"])


def one_step(change, step=variables):
    @dsl.pipeline
    def pipeline():
        change(step())

    return pipeline


def with_secret(task):
    kubernetes.use_secret_as_env(task, "mlpipeline-minio-artifact", {"accesskey": "KEY"})
    task.set_env_variable("STORE", "http://seaweedfs.kubeflow:9000")


def said(job, task):
    return job.steps[task].parameters["Output"]


def client_of(cluster, token=None):
    with warnings.catch_warnings(action="ignore"):
        return kfp.Client(cluster.url, existing_token=token)


@pytest.fixture
def on_kubeflow(minio):
    def run(cluster, pipeline, token=None, namespace=None, root=None, **parameters):
        client = client_of(cluster, token)
        client.create_run_from_pipeline_func(pipeline, parameters, namespace=namespace, pipeline_root=root)
        return cluster.finish()

    return run


@pytest.fixture
def on_vertex(bucket):
    def run(vertex, pipeline, **parameters):
        spec = pipeline if isinstance(pipeline, dict) else compiled(pipeline)
        job = {
            "pipelineSpec": spec,
            "runtimeConfig": {"gcsOutputDirectory": bucket, "parameterValues": parameters},
        }
        requests.post(f"{vertex.url}/v1/{PARENT}/pipelineJobs", json=job).raise_for_status()
        return vertex.finish()

    return run


def test_the_launcher_copies_artifacts_through_the_store_and_a_second_run_is_cached(on_kubeflow):
    with Kubeflow() as cluster:
        first, second = (on_kubeflow(cluster, relay, text="hello") for _ in range(2))
        details = client_of(cluster).get_run(second.id).run_details.task_details
        third = on_kubeflow(cluster, relay, text="other")
    assert (said(first, "read"), said(first, "sum-up")) == ("hello", "COMPLETE")
    assert first.steps["write"].artifacts["note"]["uri"].startswith("minio://mlpipeline/v2/artifacts/relay/")
    assert first.files("write", "note") == {"inner/text": b"hello"}
    assert (second.cached, third.cached) == ({"write", "read"}, set())
    states = [(task.display_name, task.state) for task in details]
    assert states[states.index(("write", "SUCCEEDED")) + 1] == ("executor", "SKIPPED")


def test_the_launcher_copies_to_a_google_bucket_too(on_kubeflow, bucket):
    with Kubeflow("2.5.0") as cluster:
        job = on_kubeflow(cluster, relay, root=bucket, text="hello")
    assert (said(job, "read"), job.files("write", "note")) == ("hello", {"inner/text": b"hello"})


def test_a_failed_exit_task_fails_a_run_on_vertex_alone(on_kubeflow, on_vertex):
    states = []
    for service, run in ((Kubeflow(), on_kubeflow), (VertexAI(), on_vertex)):
        with service:
            service.faults["sum-up"] = [FAIL]
            states.append(run(service, relay, text="hello").state)
    assert states == ["succeeded", "failed"]


@pytest.mark.parametrize(
    ("version", "faults", "codes"),
    [
        ("2.16.0", [kill(), FAIL], [137, 1, 0]),
        ("2.16.0", [FAIL] * 3, [1, 1, 1]),
        ("2.16.0", [LOSE], [None]),
        ("2.17.0", [LOSE, FAIL], [None, 1]),
    ],
)
def test_argo_retries_either_failures_or_lost_pods(on_kubeflow, version, faults, codes):
    with Kubeflow(version) as cluster:
        cluster.faults["write"] = list(faults)
        job = on_kubeflow(cluster, relay, text="hello")
    assert job.exit_codes("write") == codes
    expected = ("succeeded", "COMPLETE") if codes[-1] == 0 else ("failed", "FAILED")
    assert (job.state, said(job, "sum-up")) == expected


def test_kubeflow_fills_placeholders_without_escaping_them(on_kubeflow, on_vertex):
    @dsl.pipeline
    def quote(text: str):
        say(text=f"<{text}>")

    with Kubeflow() as cluster, VertexAI() as vertex:
        assert said(on_kubeflow(cluster, quote, text="plain $$"), "say") == "<plain $>"
        assert isinstance(on_kubeflow(cluster, quote, text='a"b').attempts[0].error, json.JSONDecodeError)
        assert said(on_vertex(vertex, quote, text='a"b'), "say") == '<a"b>'


def test_a_runs_id_is_not_filled_in_before_2_5(on_kubeflow):
    with Kubeflow("2.4.1") as old, Kubeflow("2.5.0") as new:
        pipeline = one_step(lambda task: task, lambda: say(text=dsl.PIPELINE_JOB_ID_PLACEHOLDER))
        assert said(on_kubeflow(old, pipeline), "say") == "{{$.pipeline_job_uuid}}"
        assert said(on_kubeflow(new, pipeline), "say") == new.jobs[0].id


def test_branches_are_chosen_by_their_conditions(on_vertex):
    @dsl.pipeline
    def choose(text: str):
        with dsl.If(text == "a && b"):
            first = say(text="first")
        with dsl.Elif(text != "c"):
            second = say(text="second")
        with dsl.Else():
            third = say(text="third")
        say(text=dsl.OneOf(first.output, second.output, third.output))

    with VertexAI() as vertex:
        chosen = [said(on_vertex(vertex, choose, text=text), "say-4") for text in ("a && b", "b", "c")]
    assert chosen == ["first", "second", "third"]


def test_a_subprocess_has_only_what_its_pod_is_given(on_kubeflow, minio, monkeypatch):
    monkeypatch.setenv("SUBMITTERS_OWN", "1")
    with Kubeflow(steps=Subprocesses()) as cluster:
        env = said(on_kubeflow(cluster, one_step(with_secret)), "variables")
    assert (env["KEY"], env["STORE"]) == ("made-up-key", minio)
    assert env.keys() & {"SUBMITTERS_OWN", "AWS_ACCESS_KEY_ID", "KFP_POD_NAME"} == {"KFP_POD_NAME"}


def test_a_subprocess_can_be_killed_midway(on_kubeflow):
    @component
    def hang():
        import threading

        print("halfway")
        threading.Event().wait(60)

    with Kubeflow(steps=Subprocesses()) as cluster:
        cluster.faults["hang"] = [kill(lambda log: "halfway" in log)]
        assert on_kubeflow(cluster, hang).exit_codes("hang") == [137]


def test_a_pod_needs_its_secret_and_a_driver_that_knows_its_fields(on_kubeflow):
    with Kubeflow() as cluster:
        assert "AWS_ACCESS_KEY_ID" not in said(on_kubeflow(cluster, variables), "variables")
        cluster.secrets.clear()
        assert 'no secret "mlpipeline-minio-artifact"' in on_kubeflow(cluster, one_step(with_secret)).failure
    with (
        Kubeflow("2.14.3") as old,
        pytest.raises(kfp_server_api.ApiException, match=r"unknown field.*optional"),
    ):
        on_kubeflow(old, one_step(with_secret))


@pytest.mark.parametrize(
    "change",
    [
        lambda task: task.set_cpu_limit("4"),
        lambda task: task.set_memory_request("15Gi"),
        lambda task: task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(1),
        lambda task: kubernetes.add_node_selector(task, "pool", "large"),
    ],
)
def test_a_pod_that_would_stay_pending_fails_the_test(on_kubeflow, change):
    with pytest.raises(AssertionError, match="Pending for ever"), Kubeflow() as small:
        on_kubeflow(small, one_step(change))
    with Kubeflow(nodes=[Node(8, 32, {"nvidia.com/gpu": 1}, {"pool": "large"})]) as large:
        assert on_kubeflow(large, one_step(change)).state == "succeeded"


def test_a_claim_outlasts_its_pod_and_an_empty_dir_does_not(on_kubeflow, tmp_path):
    @component
    def touch(paths: list):
        import pathlib

        for path in paths:
            pathlib.Path(path).touch()

    def mount(task):
        kubernetes.mount_pvc(task, "data", "/mnt/data")
        kubernetes.empty_dir_mount(task, "scratch", "/mnt/scratch")

    with Kubeflow(volumes={"data": tmp_path}) as cluster:
        job = on_kubeflow(cluster, one_step(mount, lambda: touch(paths=["/mnt/data/a", "/mnt/scratch/b"])))
    assert (job.state, [path.name for path in tmp_path.iterdir()]) == ("succeeded", ["a"])
    assert not job.attempts[0].pod.mounts["/mnt/scratch"].exists()


def test_a_multi_user_install_wants_a_token_and_its_namespace(on_kubeflow):
    with Kubeflow(tokens={"secret": "team"}) as cluster:
        for token, namespace, status in (
            (None, "team", 401),
            ("secret", None, 400),
            ("secret", "other", 403),
        ):
            with pytest.raises(kfp_server_api.ApiException, match=rf"\({status}\)"):
                on_kubeflow(cluster, say, token, namespace, text="hello")
        job = on_kubeflow(cluster, say, "secret", "team", text="hello")
    assert job.root == "minio://mlpipeline/private-artifacts/team/v2/artifacts"


def test_recurring_runs_are_listed_paused_fired_and_deleted(minio, tmp_path):
    compiler.Compiler().compile(say, path := str(tmp_path / "say.yaml"))
    with Kubeflow() as cluster:
        client = client_of(cluster)

        def create(name, cron="0 0 3 * * 1"):
            options = {"cron_expression": cron, "pipeline_package_path": path, "params": {"text": name}}
            return client.create_recurring_run(None, name, **options).recurring_run_id

        assert client.list_recurring_runs().recurring_runs is None
        first, _, _ = create("a"), create("b"), create("a")
        page = client.list_recurring_runs(page_size=2)
        rest = client.list_recurring_runs(page.next_page_token, 2)
        assert [[run.display_name for run in each.recurring_runs] for each in (page, rest)] == [
            ["a", "b"],
            ["a"],
        ]
        named = json.dumps({"predicates": [{"operation": 1, "key": "display_name", "stringValue": "a"}]})
        client.disable_recurring_run(first)
        assert [run.status for run in client.list_recurring_runs(filter=named).recurring_runs] == [
            "DISABLED",
            "ENABLED",
        ]
        client.delete_recurring_run(first)
        assert said(cluster.fire("a"), "say") == "a"
        with pytest.raises(kfp_server_api.ApiException, match="not in a supported format"):
            create("c", "TZ=UTC 0 3 * * 1")


def test_vertex_copies_nothing_and_limits_a_steps_outputs(on_vertex):
    with VertexAI() as vertex:
        job = on_vertex(vertex, relay, text="hello")
        assert (said(job, "read"), said(job, "sum-up")) == ("nothing", "SUCCEEDED")
        assert "over the limit" in on_vertex(vertex, say, text="x" * 131_072).failure


def test_a_step_cannot_write_to_vertexs_mount(on_vertex):
    with VertexAI(Subprocesses()) as vertex:
        assert "Permission denied: '/gcs" in on_vertex(vertex, say, text="hello").attempts[0].log


def test_vertex_refuses_a_platform_spec_and_nested_exit_handlers(on_vertex):
    @dsl.pipeline
    def nested():
        with dsl.ExitHandler(say(text="end")):
            relay(text="hello")

    with VertexAI() as vertex:
        for spec, why in ((compiled(variables) | {"platforms": {}}, "platforms"), (nested, "inside another")):
            with pytest.raises(requests.HTTPError) as refusal:
                on_vertex(vertex, spec)
            assert why in refusal.value.response.text


def test_vertex_records_an_email_and_runs_what_a_custom_job_wraps(on_vertex):
    from google_cloud_pipeline_components.v1.custom_job import create_custom_training_job_from_component
    from google_cloud_pipeline_components.v1.vertex_notification_email import VertexNotificationEmailOp

    @dsl.pipeline
    def wrapped():
        with dsl.ExitHandler(VertexNotificationEmailOp(recipients=["team@example.com"])):
            create_custom_training_job_from_component(say)(text="hello")

    with VertexAI() as vertex:
        job = on_vertex(vertex, wrapped)
    assert (said(job, "say"), job.emails) == ("hello", [(["team@example.com"], "SUCCEEDED")])
