"""A gated run and a schedule on the Vertex AI stand-in. Each step has a container with a read-only /gcs."""

import json
from types import SimpleNamespace

import pytest
import yaml
from support.pictures import COLOURS, speckled, write_classes
from support.standins import LOSE, Containers, VertexAI

import regraft
from regraft import registry, storage

TEAM = ["team@example.com"]


@pytest.fixture(scope="module")
def weeks(engine, image, network, emulator, cli, one_layer_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    bucket = f"gs://shared/{root.name}"
    photos, models = f"{bucket}/photos", f"{bucket}/models"
    for path in write_classes(root / "photos", {"red": 30, "green": 30, "blue": 30}).glob("*/*"):
        storage.write_bytes(f"{photos}/{path.parent.name}/{path.name}", path.read_bytes())
    steps = Containers(
        engine, network.name, {"STORAGE_EMULATOR_HOST": network.add_server("storage", emulator)}
    )

    with VertexAI(steps) as vertex:
        cloud = {"project": "my-project", "region": "us-central1", "bucket": bucket, "endpoint": vertex.url}
        cloud |= {"service_account": "runs@example.com", "image": image, "accelerator": "none"}
        cloud["steps"] = {"fit_classifier": {"spot": True}}  # which makes it a custom job
        settings = {"data": photos, "registry": models, "model": one_layer_backbone, "mode": "features"}
        (config := root / "photos.yaml").write_text(
            yaml.safe_dump(settings | {"split": "60/20/20", "cloud": cloud})
        )

        vertex.faults["preprocess"] = [LOSE]
        done = cli("run", "--config", config, "--on", "vertex", "--out", root / "out", "--wait")
        assert done.returncode == 0, done.stderr + "".join(job.explain() for job in vertex.jobs)
        gated = vertex.finish()

        done = cli(
            "schedule", "apply", "weekly", "--config", config, "--cron", "0 3 * * 1", "--notify", *TEAM
        )
        assert done.returncode == 0, done.stderr
        for number in range(10):
            storage.write_bytes(f"{photos}/red/new-{number}.png", speckled(number, COLOURS["red"]))
        grown, same = vertex.fire("regraft-weekly"), vertex.fire("regraft-weekly")
        storage.remove_folder(f"{photos}/red")
        shrunk = vertex.fire("regraft-weekly")
    return SimpleNamespace(**locals())


def test_a_gated_run_outlives_a_lost_machine_and_brings_its_model_home(weeks):
    assert weeks.gated.exit_codes("preprocess") == [None, 0]
    assert json.loads((weeks.root / "out/verdict.json").read_text())["outcome"] == "promoted"
    model = regraft.load(weeks.root / "out/model")
    assert model.predict(weeks.root / "photos/blue/000.png")[0].label == "blue"


def test_a_custom_job_hands_its_outputs_on(weeks):
    (attempt,) = (attempt for attempt in weeks.gated.attempts if attempt.task == "fit-classifier")
    assert "CLUSTER_SPEC" in attempt.pod.env
    assert "model.json" in weeks.gated.files("fit-classifier", "model")


def test_each_scheduled_week_has_one_outcome_and_one_email_that_agrees_with_it(weeks):
    jobs = weeks.grown, weeks.same, weeks.shrunk
    told = [(job.state, job.emails) for job in jobs]
    well, badly = ("succeeded", [(TEAM, "SUCCEEDED")]), ("failed", [(TEAM, "FAILED")])
    assert told == [well, well, badly], [job.explain() for job in jobs]
    entries = registry.existing(weeks.models).history().entries
    assert [entry.outcome for entry in entries] == ["promoted", "promoted", "unchanged", "stopped"]
    assert "fewer than the 100 of version 2" in entries[-1].reasons[0]


def test_an_unchanged_week_takes_its_records_from_the_cache_and_trains_nothing(weeks):
    assert weeks.same.cached == {"preprocess"}
    assert "fit-classifier" not in weeks.same.steps


def test_the_registry_verifies(weeks, cli):
    verified = cli("models", "verify", weeks.models)
    assert verified.returncode == 0, verified.stderr
