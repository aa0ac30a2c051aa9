"""Two weeks of retraining on the Kubeflow stand-in. Each step has a container, and can reach only MinIO."""

import csv
import io
import json
from types import SimpleNamespace

import pytest
from support.pictures import COLOURS, speckled, write_classes, write_files
from support.standins import Containers, Kubeflow, kill

import regraft
from regraft import registry, storage

FOLDER = "s3://mlpipeline/private/team"
REGISTRY = f"{FOLDER}/models"
COLUMN = 'the "kind"\\of\tthing'
EPOCHS = 20


def upload_as_list(photos):
    """A local list is rewritten as it is staged, so only one in the store has its column's name passed on."""
    rows = [(str(path.relative_to(photos)), path.parent.name) for path in sorted(photos.glob("*/*"))]
    for name, _ in rows:
        storage.write_bytes(f"{FOLDER}/photos/{name}", (photos / name).read_bytes())
    csv.writer(text := io.StringIO()).writerows([("file", COLUMN), *rows])
    storage.write_bytes(f"{FOLDER}/photos/list.csv", text.getvalue().encode())
    return f"{FOLDER}/photos/list.csv"


def write_model(path):
    """It tells colours apart, and is traced in a fraction of a transformer's time."""
    import keras

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAvgPool2D(), keras.layers.Dense(16, "tanh")]
    keras.Sequential([keras.Input((16, 16, 3)), *hidden, keras.layers.Dense(5)]).save(path)
    return path


@pytest.fixture(scope="module")
def weeks(engine, image, network, cli, tmp_path_factory):
    root = tmp_path_factory.mktemp("weeks")
    photos = write_classes(root / "photos", {"red": 30, "green": 30, "blue": 30})
    flags = ["--on", "kubeflow", "--image", image, "--namespace", "team", "--wait", "--out", root / "out"]
    flags += ["--registry", REGISTRY, "--model", write_model(root / "model.keras"), "--split", "60/20/20"]
    flags += ["--epochs", EPOCHS, "--patience", EPOCHS]

    def run_week(*data):
        done = cli("run", *data, "--endpoint", cluster.url, *flags)
        assert done.returncode == 0, done.stderr + "".join(job.explain() for job in cluster.jobs)
        verdict = json.loads((root / "out/verdict.json").read_text())
        return SimpleNamespace(job=cluster.jobs[-1], verdict=verdict)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", network.add_minio("seaweedfs.kubeflow"))
        patch.setenv("REGRAFT_KUBEFLOW_TOKEN", "made-up")
        steps = Containers(engine, network.name)
        with Kubeflow("2.18.0", steps, tokens={"made-up": "team"}, behind_ui=True) as cluster:
            cluster.faults["fine-tune"] = [kill(lambda log: "Epoch 1/" in log)]
            first = run_week(photos)
            write_files(photos, {f"red/new-{n}.png": speckled(n, COLOURS["red"]) for n in range(10)})
            second = run_week(upload_as_list(photos), "--label-column", COLUMN, "--separator", "comma")
        yield SimpleNamespace(first=first, second=second, photos=photos, out=root / "out")


def test_each_week_promotes_a_version_that_verifies(weeks, cli):
    verdicts = weeks.first.verdict, weeks.second.verdict
    assert [(each["outcome"], each["version"]) for each in verdicts] == [("promoted", 1), ("promoted", 2)]
    entries = registry.existing(REGISTRY).history().entries
    assert [entry.by for entry in entries] == [weeks.first.job.id, weeks.second.job.id]
    verified = cli("models", "verify", REGISTRY)
    assert verified.returncode == 0, verified.stderr
    assert regraft.load(weeks.out / "model").predict(weeks.photos / "blue/000.png")[0].label == "blue"


def test_the_killed_step_ran_twice_and_resumed_from_the_store(weeks):
    attempts = [attempt for week in (weeks.first, weeks.second) for attempt in week.job.attempts]
    assert [(attempt.task, attempt.exit_code) for attempt in attempts if attempt.exit_code != 0] == [
        ("fine-tune", 137)
    ]
    _, retry = (attempt for attempt in weeks.first.job.attempts if attempt.task == "fine-tune")
    assert "Resuming after step" in retry.log
    assert "Epoch 1/" not in retry.log


def test_the_second_week_reuses_only_the_backbone(weeks):
    assert (weeks.first.job.cached, weeks.second.job.cached) == (set(), {"strip-head"})


def test_no_artifact_holds_shards(weeks):
    job = weeks.second.job
    assert job.files("preprocess", "records").keys() == {"manifest.json", "address.json"}
    assert job.files("extract-features", "features").keys() == {"features.json", "address.json"}
    assert [name for name in job.service.stores.files(job.root) if "tfrecord" in name] == []
    address = json.loads(job.files("preprocess", "records")["address.json"])["address"]
    assert any("tfrecord" in name for name in job.service.stores.files(address))


def test_a_setting_with_a_quote_a_backslash_and_a_tab_survives(weeks):
    assert registry.existing(REGISTRY).history().current.inputs.settings["label_column"] == COLUMN


def test_the_network_is_internal_and_no_step_is_left_on_it(weeks, engine, network):
    found = engine.networks.get(network.name)
    assert found.attrs["Internal"]
    (store,) = found.containers
    assert "seaweedfs.kubeflow" in store.attrs["NetworkSettings"]["Networks"][network.name]["Aliases"]
