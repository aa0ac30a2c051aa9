"""--beam dask, on a scheduler and workers that reach each other's files only through MinIO."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support.dask_servers import dask_cluster
from support.release_files import command
from support.servers import free_port
from support.shards import files
from support.small_limits import shrink
from support.standins import Kubeflow
from support.task_samples import SAMPLES

import regraft
from regraft import RegraftError, storage
from regraft.classification.extraction import Extraction
from regraft.data import dask_cluster as checks
from regraft.data.beam import options_from
from regraft.tasks.settings import Settings


@pytest.fixture(scope="module")
def beam(minio, tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), workers=2, threads=2) as address:
        yield f"dask {address}"


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("dask tcp://a:1", 1),
        ("dask --dask_client_address=tcp://a:1", 1),
        ("dask tcp://a:1 --dask_partition_size=4", 4),
        ("dask tcp://a:1 --dask_npartitions=4", None),
        ("--runner=apache_beam.runners.dask.dask_runner.DaskRunner --dask_client_address tcp://a:1", 1),
    ],
)
def test_the_address_and_beams_own_options_reach_the_runner_also_on_kubeflow(flags, size):
    from apache_beam.runners.dask.dask_runner import DaskOptions

    options = options_from(Settings(on="kubeflow", beam=flags).beam).view_as(DaskOptions)
    assert options.get_all_options()["runner"].endswith(".DaskRunner")
    assert options.address == "tcp://a:1"
    assert options.partition_size == size


def test_kubeflow_refuses_any_other_runner():
    with pytest.raises(RegraftError, match="the one runner that --beam can name is Dask"):
        Settings(on="kubeflow", beam="--runner=FlinkRunner")


@pytest.mark.slow
def test_two_workers_write_the_bytes_that_one_process_does(
    beam, photos, s3_bucket, ingest, tmp_path, monkeypatch
):
    shrink(monkeypatch)  # here alone, which is where chunks and buckets are counted
    data = shutil.copytree(photos, tmp_path / "photos")
    shutil.copy(min((data / "red").iterdir()), data / "red/copy.png")
    (data / "blue/bad.png").write_bytes(b"junk")
    storage.copy_folder(str(data), f"{s3_bucket}/photos")
    manifest = ingest(f"{s3_bucket}/photos", f"{s3_bucket}/out", split="60/20/20", shards=3, beam=beam)
    ingest(data, tmp_path / "out", split="60/20/20", shards=3)
    assert manifest.accounting() == "92 rows = 90 written + 1 duplicate + 1 rejected"
    assert files(f"{s3_bucket}/out") == files(tmp_path / "out")


@pytest.mark.slow
def test_a_workers_error_reaches_the_user_in_its_own_words(beam, records, s3_bucket, ingest):
    data = Path(records, "train-00000-of-00002.tfrecord").read_bytes()
    storage.write_bytes(f"{s3_bucket}/a.tfrecord", data * 2 + data[:-1])
    with pytest.raises(RegraftError, match=r"^\S+a.tfrecord, record \d+ .*the file ends inside the record"):
        ingest(f"{s3_bucket}/a.tfrecord", f"{s3_bucket}/out", beam=beam)


@pytest.mark.sweep
def test_two_workers_extract_the_same_features_and_fill_the_cache(
    beam, records, one_layer_backbone, s3_bucket, tmp_path
):
    from support.task_parts import extract_features

    from regraft import progress
    from regraft.storage.feature_cache import FeatureCache

    storage.copy_folder(records, f"{s3_bucket}/records")
    extract_features(Extraction(records, one_layer_backbone, str(tmp_path / "out")), batch_size=8)
    for computed in (90, 0):
        with progress.redirect_events((events := []).append):
            options = {"flags": beam, "cache": FeatureCache(f"{s3_bucket}/work", 1)}
            asked = Extraction(f"{s3_bucket}/records", one_layer_backbone, f"{s3_bucket}/out", **options)
            extract_features(asked, batch_size=8)
        assert events[-1].text.startswith(f"{computed} of 90 images passed")
        assert files(f"{s3_bucket}/out") == files(tmp_path / "out")


@pytest.mark.sweep
def test_a_local_run_keeps_its_shards_and_cache_in_the_bucket(beam, photos, one_layer_backbone, s3_bucket):
    settings = {"data": str(photos), "out": s3_bucket, "model": one_layer_backbone, "split": "60/20/20"}
    result = regraft.run(Settings(**settings, mode="features", beam=beam), quiet=True)
    assert result.metrics["accuracy"] > result.metrics["majority_baseline"]
    assert result.records is None
    assert {entry.name.split("/")[0] for entry in storage.walk(f"{s3_bucket}/work")} == {
        "shards",
        "features-2",
    }
    assert not list(Path(result.log).parent.rglob("*.tfrecord"))
    # kfp's cache on this machine still names the shards.
    storage.remove_folder(f"{s3_bucket}/work")
    again = regraft.run(Settings(**settings, mode="features", classifier="svm", beam=beam), quiet=True)
    assert again.metrics["examples"] == result.metrics["examples"]


@pytest.mark.sweep
def test_a_run_on_kubeflow_sends_both_steps_to_the_cluster(beam, photos, one_layer_backbone, tmp_path):
    import distributed

    settings = {"data": photos, "out": tmp_path / "out", "model": one_layer_backbone, "split": "60/20/20"}
    with Kubeflow("2.14.3") as cluster, distributed.Client(beam.split()[1], set_as_default=False) as client:
        cloud = {"endpoint": cluster.url, "image": "my/image:1"}
        began = time.time()
        result = regraft.run(
            Settings(**settings, mode="features", beam=beam, on="kubeflow", cloud=cloud), True
        )
        starts = client.run_on_scheduler(
            lambda dask_scheduler: [c.start for c in dask_scheduler.computations]
        )
    assert result.metrics["accuracy"] > result.metrics["majority_baseline"]
    assert sum(start > began for start in starts) == 3  # two of preprocess, and one of extract_features


@pytest.mark.slow
def test_two_workers_write_the_same_question_records(beam, s3_bucket, tmp_path):
    from support.task_parts import QUESTIONS
    from support.tiny_bert import colour_rows, write_rows, write_transformers

    from regraft.tasks.settings import TaskSettings

    listing = QUESTIONS.list_data(
        str(write_rows(tmp_path / "q.json", colour_rows(60))), "", "", TaskSettings()
    )
    bert = str(write_transformers(tmp_path / "bert"))
    for out, flags in ((str(tmp_path / "out"), None), (s3_bucket, beam)):
        QUESTIONS.preprocess(listing, out, TaskSettings(beam=flags), False, backbone=bert)
    assert files(s3_bucket) == files(tmp_path / "out")


@pytest.mark.slow
def test_a_worker_that_cannot_reach_the_store_is_named_before_any_work(photos, s3_bucket, ingest, tmp_path):
    with (
        dask_cluster(tmp_path, workers=1, AWS_SECRET_ACCESS_KEY="another") as address,
        pytest.raises(
            RegraftError, match=r"The Dask worker tcp://\S+ cannot reach the step's files: .*s3://"
        ),
    ):
        ingest(photos, s3_bucket, beam=f"dask {address}")


@pytest.mark.slow
def test_a_worker_with_another_regraft_is_named(photos, ingest, tmp_path):
    (tmp_path / "site/regraft").mkdir(parents=True)
    (tmp_path / "site/regraft/__init__.py").write_text("")
    path = f"{tmp_path / 'site'}:{os.environ['PYTHONPATH']}"
    with (
        dask_cluster(tmp_path, workers=1, PYTHONPATH=path) as address,
        pytest.raises(RegraftError, match="have another version of it: tcp://"),
    ):
        ingest(photos, tmp_path / "out", beam=f"dask {address}")


@pytest.mark.slow
def test_a_scheduler_without_workers_is_explained(photos, ingest, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_SECONDS_FOR_A_WORKER", 1)
    with dask_cluster(tmp_path, workers=0) as address, pytest.raises(RegraftError, match="has no workers"):
        ingest(photos, tmp_path / "out", beam=f"dask {address}")


def test_a_scheduler_that_does_not_answer_is_explained(photos, ingest, tmp_path):
    with pytest.raises(RegraftError, match="No Dask scheduler answers at tcp://"):
        ingest(photos, tmp_path, beam=f"dask tcp://127.0.0.1:{free_port()} --dask_connection_timeout=1")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["text", "qa"])
def test_workers_write_texts_and_questions_as_one_process_does(task, beam, s3_bucket, tmp_path, monkeypatch):
    data, model, *_ = SAMPLES[task](tmp_path)
    flags = "--model", model, "--split", "60/20/20", "--records-per-shard", 7
    shrink(monkeypatch)
    command("preprocess", data, *flags, "--out", tmp_path / "out")
    command("preprocess", data, *flags, "--out", f"{s3_bucket}/out", "--beam", beam)
    assert files(f"{s3_bucket}/out") == files(tmp_path / "out")
