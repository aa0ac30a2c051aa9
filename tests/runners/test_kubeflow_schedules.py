"""Recurring runs, through the real client, judged by those that are left and by what they do."""

import json
import uuid

import pytest
from support.standins import Kubeflow
from support.toy_weeks import register, write_numbers

import regraft
from regraft import RegraftError, registry, storage
from regraft.runners import schedules
from regraft.runners.cron import with_seconds


@pytest.fixture
def cluster(request, minio, tmp_path, monkeypatch):
    register(monkeypatch)
    monkeypatch.setenv("REGRAFT_KUBEFLOW_TOKEN", "token")
    write_numbers(tmp_path / "a.numbers")
    version = getattr(request, "param", "2.16.0")
    with Kubeflow(version, tokens={"token": "vision"}, volumes={"numbers": tmp_path}) as cluster:
        cloud = {"endpoint": cluster.url, "namespace": "vision", "image": "my/image:1", "cron": "0 3 * * MON"}
        cluster.cloud = cloud | {"volumes": {"numbers": "/data"}}
        cluster.models = f"s3://mlpipeline/private/vision/{uuid.uuid4().hex}"
        yield cluster


def apply(cluster, cloud=None, name="weekly", **changes):
    given = {"data": "/data/a.numbers", "mode": "scratch", "split": "40/10/50", "registry": cluster.models}
    settings = regraft.Settings(**given | changes, on="kubeflow", cloud=cluster.cloud | (cloud or {}))
    return schedules.apply(name, settings)


def scheduler(cluster):
    return schedules.scheduler("kubeflow", regraft.Settings(cloud=cluster.cloud).cloud)


@pytest.mark.slow
def test_applying_twice_leaves_one_that_trains_only_when_the_data_has_changed(cluster, tmp_path):
    assert not apply(cluster, epochs=1).replaced
    assert (applied := apply(cluster, epochs=2)).replaced
    (stored,) = cluster.recurring_runs.values()
    assert stored["trigger"]["cron_schedule"]["cron"] == "0 0 3 * * MON"
    assert (int(stored["max_concurrency"]), stored["no_catchup"]) == (1, True)
    for rows in (400, 400, 500):
        write_numbers(tmp_path / "a.numbers", rows)
        assert cluster.fire("regraft-weekly").state == "succeeded", cluster.jobs[-1].explain()
    history = registry.existing(cluster.models).history()
    assert [entry.outcome for entry in history.entries] == ["promoted", "unchanged", "promoted"]
    assert history.current.inputs.settings["epochs"] == "2"
    assert applied.results == "s3://mlpipeline/private/vision/regraft/schedules/weekly"
    assert json.loads(storage.read_bytes(f"{applied.results}/verdict.json"))["version"] == 2


@pytest.mark.parametrize(("method", "left"), [("POST", 1), ("DELETE", 2)])
@pytest.mark.slow
def test_a_failure_midway_never_leaves_none(cluster, method, left):
    apply(cluster)
    cluster.outages.append((method, ""))
    with pytest.raises(RegraftError, match="answered 500"):
        apply(cluster)
    assert len(cluster.recurring_runs) == left
    apply(cluster)
    assert len(cluster.recurring_runs) == 1


def test_pause_outlasts_apply_until_resume_and_others_runs_are_left_alone(cluster):
    others = {"namespace": "vision", "status": "ENABLED", "created_at": "2020-01-01T00:00:00Z"}
    cluster.recurring_runs |= {str(n): others | {"display_name": f"theirs-{n}"} for n in range(150)}
    apply(cluster)
    (every := scheduler(cluster)).pause("weekly")
    assert apply(cluster).paused
    assert [(found.name, found.state, found.next_run) for found in every.list_all()] == [
        ("weekly", "paused", "")
    ]
    every.resume("weekly")
    (found,) = every.list_all()
    assert (found.state, found.cron, found.next_run[-9:]) == ("active", "0 3 * * MON", "03:00 UTC")
    with pytest.raises(RegraftError, match=r'no schedule "daily" in vision. There are: weekly'):
        every.delete("daily")
    every.delete("weekly")
    assert len(cluster.recurring_runs) == 150


def test_a_run_that_has_started_outlasts_its_schedule(cluster):
    apply(cluster)
    job = cluster.fire("regraft-weekly", finish=False)
    scheduler(cluster).delete("weekly")
    assert job.state == "pending"


@pytest.mark.parametrize("cluster", ["2.15.0"], indirect=True)
@pytest.mark.slow
def test_a_cluster_that_would_end_a_run_keeps_its_schedule_until_then(cluster):
    apply(cluster)
    job = cluster.fire("regraft-weekly", finish=False)
    for change in (lambda: apply(cluster), lambda: scheduler(cluster).delete("weekly")):
        with pytest.raises(RegraftError, match="A run of weekly is going"):
            change()
    assert len(cluster.recurring_runs) == 1
    assert job.finish().state == "succeeded"
    scheduler(cluster).delete("weekly")
    assert cluster.recurring_runs == {}


def test_what_kubeflow_lacks_is_refused_by_name(cluster):
    with pytest.raises(
        RegraftError, match=r"(?s)cannot read photos.*no time zone for a schedule.*sends no e-mail"
    ):
        apply(cluster, {"time_zone": "Europe/Paris", "notify": "team@example.com"}, data="photos")
    assert cluster.recurring_runs == {}


@pytest.mark.slow
def test_the_commands(cluster, cli, s3_bucket):
    for name in ("red/1.png", "green/1.png"):
        storage.write_bytes(f"{s3_bucket}/photos/{name}", b"")
    where = ["--on", "kubeflow", "--endpoint", cluster.url, "--namespace", "vision"]
    flags = [
        "--data",
        f"{s3_bucket}/photos",
        "--registry",
        cluster.models,
        "--mode",
        "scratch",
        "--image",
        "i:1",
    ]
    applied = cli("schedule", "apply", "weekly", *where, *flags, "--cron", "30 4 * * 7")
    assert applied.stdout.count("04:30 UTC") == applied.stdout.count("Sun ") == 3, applied.stderr
    assert "sends no e-mail" in applied.stdout
    (listed,) = json.loads(cli("schedule", "list", *where, "--json").stdout)
    assert listed["cron"] == "30 4 * * 0"


@pytest.mark.parametrize(
    ("weekdays", "rewritten"), [("5-7", "0,5,6"), ("*/7", "*/7"), ("sat,SUN", "sat,SUN")]
)
def test_sunday_is_zero(weekdays, rewritten):
    assert with_seconds(f"5 3  * * {weekdays}") == f"0 5 3 * * {rewritten}"
