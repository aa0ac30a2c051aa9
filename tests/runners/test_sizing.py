"""The estimates of regraft check and --dry-run, and their refusal of machines that are too small."""

import json
import re

import numpy as np
import pytest
import yaml
from safetensors.numpy import save_file
from typer.testing import CliRunner

from regraft import RegraftError, storage
from regraft.cli import app
from regraft.data.listing import ListedFile, Listing, Source
from regraft.runners.sizing import estimate
from regraft.tasks import task_named
from regraft.tasks.settings import Settings

CLOUD = {
    "project": "p",
    "region": "us-central1",
    "bucket": "gs://b-1",
    "service_account": "a@b",
    "image": "i",
}


def shards(count, size):
    source = Source(location="", folder="", about="", reader="tfrecords", shards=count)
    files = [ListedFile(str(n), size=size, version="1") for n in range(count)]
    return Listing(task="images", sources=[source], files=files, ignored=0)


def on_vertex(listing, rows, **steps):
    return estimate(listing, Settings(on="vertex", cloud=CLOUD | {"steps": steps}), (rows, listing.size()))


@pytest.mark.parametrize(("rows", "files"), [(1_300_000, 1024), (20_000_000, 16_000)])
def test_imagenet_and_the_largest_data_set_fit_vertexs_default_machines(rows, files):
    found = on_vertex(shards(files, 146_000_000), rows)
    assert found.problems == []
    assert max(step.memory_gb for step in found.steps) < 4


def test_too_little_memory_or_disk_is_refused_by_the_step_and_the_setting():
    small = {"fit_classifier": {"machine_type": "n1-highmem-2"}, "evaluate": {"memory_gb": 2}}
    problems = on_vertex(shards(3, 60 * 10**9), 20_000_000, **small).problems
    assert len(problems) == 2
    assert problems[0].startswith("preprocess needs about 210 GB of disk, and its machine has 100 GB")
    assert "cloud.steps.evaluate" in problems[1]
    assert on_vertex(shards(3, 60 * 10**9), 20_000_000, preprocess={"disk_gb": 250}).problems == []


def test_data_that_outgrows_this_machines_disk_is_refused(tmp_path):
    *_, problem = estimate(
        shards(1000, 10**10), Settings(out=str(tmp_path / "a/b")), (10**7, 10**13)
    ).problems
    assert re.match(rf"The run needs about 20,\d+.\d GB of disk, and {tmp_path}/a/b has", problem)


def test_large_photos_count_as_what_they_are_reduced_to():
    preprocess, *_ = estimate(shards(1, 1), Settings(), (30_000, 240 * 10**9)).steps
    assert preprocess.disk_gb == pytest.approx(60, abs=1)


def test_time_falls_with_cores_and_with_smaller_images():
    def seconds(cpus, **options):
        settings = Settings(on="kubeflow", cloud={"steps": {"extract_features": {"cpus": cpus}}}, **options)
        return estimate(shards(1, 10**8), settings).steps[1].seconds

    assert [seconds(2), seconds(4), seconds(2, image_size=112)] == [15 + 90, 15 + 45, 15 + 23]


def test_time_follows_the_size_of_a_named_model(tmp_path):
    def extraction(megabytes):
        (folder := tmp_path / str(megabytes)).mkdir()
        save_file({"w": np.zeros(megabytes * 10**6, np.uint8)}, folder / "model.safetensors")
        found = estimate(shards(1, 10**9), Settings(on="kubeflow", model=str(folder)))
        assert str(folder) in found.about
        return found.steps[1].seconds - 15

    # 10,000 images on four cores take 450 s with the default's 88 MB.
    assert [extraction(11), extraction(22)] == [56, 113]


def test_an_encoders_time_follows_its_layers(tmp_path):
    def training(layers):
        config = {"model_type": "bert", "vocab_size": 30522, "hidden_size": 384, "num_attention_heads": 12}
        config |= {"num_hidden_layers": layers, "intermediate_size": 1536, "max_position_embeddings": 512}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return task_named("text").resources.relative_work(str(tmp_path), 0)

    assert [training(6), training(12)] == pytest.approx([1, 2], rel=0.05)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_check_and_a_dry_run_give_the_same_estimate_and_write_nothing(photos, tmp_path):
    checked = json.loads(invoke("check", photos, "--json").stdout)["needs"]
    planned = invoke("run", photos, "--out", tmp_path / "out", "--dry-run", "--json")
    assert [step["step"] for step in checked][-2:] == ["fine_tune", "evaluate"]
    assert json.loads(planned.stdout)["needs"] == checked
    assert "Rough needs, for 90 examples" in invoke("check", photos).stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["check"], ["run", "--out", "out", "--dry-run"]])
def test_both_fail_on_a_cluster_whose_step_is_too_small(command, photos, s3_bucket, tmp_path):
    storage.copy_folder(str(photos), s3_bucket)
    cloud = {"endpoint": "http://127.0.0.1:9", "image": "i", "steps": {"fine_tune": {"memory_gb": 1}}}
    (config := tmp_path / "c.yaml").write_text(
        yaml.dump({"on": "kubeflow", "task": "images", "cloud": cloud})
    )
    result = invoke(*command, s3_bucket, "--config", config)
    assert "for 90 examples" in result.stdout
    assert isinstance(result.exception, RegraftError)
    assert "fine_tune needs about 1.6 GB of memory, and its machine has 1.0 GB" in str(result.exception)


def test_a_dry_run_goes_on_without_an_estimate_if_it_cannot_list_the_data(tmp_path, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9")
    monkeypatch.setenv("REGRAFT_RETRY_SECONDS", "0")
    (config := tmp_path / "c.yaml").write_text(yaml.dump({"on": "vertex", "task": "images", "cloud": CLOUD}))
    result = invoke("run", "gs://b-1/photos", "--out", "out", "--config", config, "--dry-run")
    assert result.exit_code == 0
    assert "No estimate of its needs" in result.stdout
