"""The real client against loopback, judged by the schedules that are left."""

import datetime
import json

import pytest
import yaml
from support.pictures import write_classes
from support.services import parsed, service
from support.standins import FAIL, VertexAI, kill
from support.toy_weeks import register, write_numbers
from support.vertex_models import PARENT, Vertex

import regraft
from regraft import RegraftError, registry, storage
from regraft.runners import schedules
from regraft.runners.cron import next_runs
from regraft.runners.vertex import VertexScheduler


@pytest.fixture
def vertex(bucket, upload, tmp_path):
    upload(write_classes(tmp_path / "photos", {"red": 1, "green": 1}), "photos")
    with service(state := Vertex()) as site:
        cloud = {"project": "my-project", "region": "us-central1", "bucket": bucket, "endpoint": site.url}
        cloud |= {"service_account": "runs@example.com", "image": "my/image:1", "notify": "team@example.com"}
        cloud |= {"cron": "0 3 * * MON", "time_zone": "Europe/Paris"}
        state.settings = {"data": f"{bucket}/photos", "registry": "vertex://photos", "cloud": cloud}
        state.settings["mode"] = "scratch"  # the smallest graph
        yield state


def apply(vertex, cloud=None, **changes):
    settings = vertex.settings | changes | {"cloud": vertex.settings["cloud"] | (cloud or {})}
    return schedules.apply("weekly", regraft.Settings(**settings))


def tasks_of(schedule):
    spec = schedule["createPipelineJobRequest"]["pipelineJob"]["pipelineSpec"]
    parsed(spec)
    graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    return {name: task for graph in graphs for name, task in graph["tasks"].items()}


def given(task, name):
    return task["inputs"]["parameters"][name]["runtimeValue"]["constant"]


def test_applying_twice_leaves_one_schedule_with_the_new_spec(vertex):
    assert not apply(vertex, epochs=3).replaced
    assert apply(vertex, epochs=5).replaced
    (schedule,) = vertex.schedules.values()
    tasks, job = tasks_of(schedule), schedule["createPipelineJobRequest"]["pipelineJob"]
    assert job["runtimeConfig"]["parameterValues"]["epochs"] == 5
    assert job["runtimeConfig"]["parameterValues"]["registry"].startswith(f"{PARENT}/models/photos?")
    assert (schedule["cron"], job["serviceAccount"]) == ("TZ=Europe/Paris 0 3 * * MON", "runs@example.com")
    assert (schedule["maxConcurrentRunCount"], schedule["maxConcurrentActiveRunCount"]) == ("1", "1")
    exit_tasks = {name for name, task in tasks.items() if "strategy" in task.get("triggerPolicy", {})}
    assert exit_tasks == {"vertex-pipelines-notification-email", "conclude"}
    assert job["pipelineSpec"]["root"]["dag"]["tasks"].keys() == {"exit-handler-1", *exit_tasks}
    assert given(tasks["vertex-pipelines-notification-email"], "recipients") == ["team@example.com"]
    # Every week has the same parameters, so only these keep last week's outputs from being served.
    for name in (
        "vertex-pipelines-notification-email",
        "check-inputs",
        "check-changes",
        "promote",
        "report",
        "conclude",
    ):
        assert not tasks[name].get("cachingOptions", {}).get("enableCache")
    assert tasks["fine-tune"]["cachingOptions"]["enableCache"]


@pytest.mark.parametrize(("fault", "left"), [(("POST", "/schedules"), 1), (("DELETE", "/schedules/1"), 2)])
@pytest.mark.slow
def test_a_failure_midway_never_leaves_none(vertex, fault, left):
    apply(vertex)
    vertex.faults.append(fault)
    with pytest.raises(RegraftError, match="Vertex AI"):
        apply(vertex)
    assert len(vertex.schedules) == left
    apply(vertex, {"notify": "none"})
    (schedule,) = vertex.schedules.values()
    assert "vertex-pipelines-notification-email" not in tasks_of(schedule)


@pytest.mark.slow
def test_pause_outlasts_apply_until_resume(vertex):
    apply(vertex)
    every = VertexScheduler(regraft.Settings(**vertex.settings).cloud)
    every.pause("weekly")
    assert apply(vertex).paused
    assert [(found.name, found.state, found.next_run) for found in every.list_all()] == [
        ("weekly", "paused", "")
    ]
    every.resume("weekly")
    assert [(found.state, found.next_run) for found in every.list_all()] == [
        ("active", "2030-01-07 02:00 UTC")
    ]
    with pytest.raises(RegraftError, match=r'no schedule "daily".*There are: weekly'):
        every.delete("daily")
    every.delete("weekly")
    assert vertex.schedules == {}


@pytest.mark.slow
def test_the_commands(vertex, cli, tmp_path):
    (config := tmp_path / "photos.yaml").write_text(yaml.safe_dump(vertex.settings))
    applied = cli("schedule", "apply", "weekly", "--config", config, "--cron", "30 4 * * 2")
    assert applied.stdout.count("04:30 Europe/Paris") == applied.stdout.count("Tue ") == 3, applied.stderr
    (listed,) = json.loads(cli("schedule", "list", "--config", config, "--json").stdout)
    assert listed["cron"] == "TZ=Europe/Paris 30 4 * * 2"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"data": "photos"}, "cannot read photos on this machine"),
        ({"test_data": "held-out"}, "cannot read held-out on this machine"),
        ({"registry": "models"}, "cannot write to the registry models"),
        ({"registry": None}, "needs --data, and a --registry"),
        ({"data": "gs://shared/nothing"}, "gs://shared/nothing"),
        ({"model": "gs://shared/no-model", "mode": "features"}, "was not found"),
        ({"cloud": {"time_zone": "utc"}}, "like UTC"),
        ({"cloud": {"notify": None}}, "Someone must hear"),
        ({"cloud": {"time_zone": "europe/paris"}}, "like Europe/Paris"),
        *(
            ({"cloud": {"cron": cron}}, "cannot be used")
            for cron in (None, "weekly", "61 3 * * 1", "0 3 30 2 *", "0 0 3 * * 1", "0 3 L * *")
        ),
    ],
)
def test_a_schedule_that_could_not_be_left_alone_is_refused(vertex, changes, said):
    with pytest.raises(RegraftError, match=said):
        apply(vertex, **changes)
    assert vertex.schedules == {}


def test_the_next_runs_keep_their_hour_when_the_clocks_change():
    times = next_runs("0 3 * * 1", "Europe/Paris", datetime.datetime(2027, 3, 20, tzinfo=datetime.UTC))
    assert [time.isoformat() for time in times[:2]] == [
        "2027-03-22T03:00:00+01:00",
        "2027-03-29T03:00:00+02:00",
    ]


def test_a_schedule_warns_of_the_settings_that_its_mode_does_not_use(vertex, capsys):
    apply(vertex, classifier="svm", epochs=3)
    assert "Warning: no step of --mode scratch uses --classifier. " in capsys.readouterr().err


@pytest.mark.slow
def test_a_scheduled_run_is_retried_and_its_e_mail_tells_how_it_ended(bucket, tmp_path, monkeypatch):
    register(monkeypatch)
    with VertexAI() as vertex:
        cloud = {"project": "p", "region": "us-central1", "bucket": bucket, "endpoint": vertex.url}
        cloud |= {"service_account": "runs@example.com", "image": "my.example/image:1", "accelerator": "none"}
        cloud |= {
            "cron": "0 3 * * MON",
            "notify": "team@example.com",
            "steps": {"check_changes": {"spot": True}},
        }
        storage.copy(str(write_numbers(tmp_path / "a.numbers")), f"{bucket}/a.numbers")
        given = {"data": f"{bucket}/a.numbers", "registry": f"{bucket}/models", "split": "40/10/50"}
        schedules.apply("weekly", regraft.Settings(**given, mode="scratch", cloud=cloud))
        for faults, state in (
            ({"fine-tune": [FAIL], "promote": [kill()]}, "SUCCEEDED"),
            ({"conclude-2": [FAIL]}, "FAILED"),
            ({"check-inputs": [FAIL] * 3}, "FAILED"),
        ):
            vertex.faults |= faults
            assert vertex.fire("regraft-weekly").emails == [(["team@example.com"], state)]
    entries = registry.existing(f"{bucket}/models").history().entries
    assert [entry.outcome for entry in entries] == ["promoted", "unchanged", "stopped"]
