"""Inception's records through a real run into a bucket, and the model put to use."""

import json

import pytest
from foreign import write_examples, write_inception
from pictures import COLOURS, speckled

import regraft
from regraft import storage


@pytest.fixture(scope="module")
def run(emulator, cli, tmp_path_factory):
    data, out = (
        write_inception(tmp_path_factory.mktemp("in"), {"train": 12, "validation": 2, "test": 2}),
        "gs://shared/run",
    )
    flags = ["--mode", "scratch", "--model", "inception_v3", "--image-size", 75, "--epochs", 1]
    done = cli("run", data, "--out", out, *flags, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_labels_from_one_make_a_three_way_head_that_remembers_them(run):
    card = json.loads(storage.read_bytes(f"{run['model']}/model.json"))
    assert (run["model"], card["labels"]) == ("gs://shared/run/model", ["blue", "green", "red"])
    assert card["made_from"]["source_ids"] == {"red": 1, "green": 2, "blue": 3}
    assert [figures["examples"] for figures in run["metrics"]["per_class"]] == [2, 2, 2]


def test_evaluate_scores_every_split_and_knows_the_classes_by_number(run, cli, tmp_path):
    examples = [{"image": speckled(n, COLOURS["red"]), "label": 1} for n in range(5)]
    write_examples(tmp_path / "in/train.tfrecord", [*examples[:3], {"image": b"x", "label": 1}])
    write_examples(tmp_path / "in/test.tfrecord", examples[3:])
    done = cli("evaluate", "gs://shared/run", tmp_path / "in", "--out", tmp_path / "out", "--json")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    answers = regraft.load(run["model"]).predict([example["image"] for example in examples])
    assert [figures["examples"] for figures in metrics["per_class"]] == [0, 0, 5]
    assert json.loads(done.stdout)["accuracy"] == sum(answer.label == "red" for answer in answers) / 5
    assert "6 rows = 5 written + 0 duplicates + 1 rejected" in (tmp_path / "out/report.html").read_text()


def test_no_command_replaces_a_runs_model(run, photos, ingest):
    with pytest.raises(regraft.RegraftError, match="output of another command"):
        ingest(photos, "gs://shared/run")
