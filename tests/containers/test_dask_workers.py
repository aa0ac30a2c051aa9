"""preprocess and extract_features on Dask workers in containers, which share nothing but MinIO."""

import contextlib
import time

import pytest
from support.servers import S3_KEYS
from support.task_parts import extract_features

from regraft import storage
from regraft.classification.extraction import Extraction

VARIABLES = S3_KEYS | {"AWS_ENDPOINT_URL": "http://store:9000", "AWS_EC2_METADATA_DISABLED": "true"}
BEAM = "dask tcp://scheduler:8786"
TOP = "s3://mlpipeline"
EXTRACT = f"""
from regraft.classification.extraction import Extraction
from regraft.tasks.images.features import extract_features
from regraft.tasks.images.settings import ImageSettings
asked = Extraction("{TOP}/records", "{TOP}/backbone", "{TOP}/features", flags="{BEAM}")
extract_features(asked, ImageSettings(), batch_size=32)
"""


@pytest.fixture
def start(engine, image, network, monkeypatch):
    """Starts a container on a network that has a store and a scheduler, and no volume."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", network.add_minio("store"))
    with contextlib.ExitStack() as stack:

        def run(name, *command):
            container = engine.containers.create(
                image,
                list(command),
                environment=VARIABLES | {"NO_GCE_CHECK": "true"},
                network=network.name,
                networking_config={network.name: engine.api.create_endpoint_config(aliases=[name])},
                dns=["127.0.0.1"],
                use_config_proxy=False,
            )
            stack.callback(container.remove, force=True)
            container.start()
            return container

        run("scheduler", "dask", "scheduler", "--no-dashboard")
        yield run


def files(folder):
    names = (entry.name for entry in storage.walk(str(folder)) if entry.name != ".regraft-lock")
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}


def test_a_worker_that_is_killed_midway_changes_no_byte(start, one_layer_backbone, ingest, tmp_path):
    from support.pictures import write_classes

    def worker(name):
        container = start(name, "dask", "worker", "tcp://scheduler:8786", "--nthreads", "1", "--no-dashboard")
        assert any(b"Registered to" in line for line in container.logs(stream=True))
        return container

    def survives_a_kill(step, victim, scratch, sign, total):
        """Kills a worker once a third of the step's files of one kind are in the store."""
        while (done := sum(sign(entry.name) for entry in storage.walk(scratch))) < total / 3:
            step.reload()
            assert step.status != "exited", step.logs()[-3000:]
            time.sleep(0.05)
        victim.kill()
        assert done < total
        assert step.wait(timeout=300)["StatusCode"] == 0, step.logs()[-3000:]

    photos = write_classes(tmp_path / "photos", {"red": 1000, "green": 1000, "blue": 1000})
    storage.copy_folder(str(photos), f"{TOP}/photos")
    storage.copy_folder(one_layer_backbone, f"{TOP}/backbone")
    ingest(photos, tmp_path / "records", shards=4)
    extract_features(
        Extraction(str(tmp_path / "records"), one_layer_backbone, str(tmp_path / "features")), batch_size=32
    )

    worker("survivor")
    victim = worker("first")
    flags = "--out", f"{TOP}/records", "--shards", "4", "--beam", BEAM
    step = start("preprocess", "regraft", "preprocess", f"{TOP}/photos", *flags)
    survives_a_kill(step, victim, f"{TOP}/records", lambda name: name.endswith(".rows"), 12)
    assert files(f"{TOP}/records") == files(tmp_path / "records")

    victim = worker("second")
    step = start("extract", "python3", "-c", EXTRACT)
    survives_a_kill(step, victim, f"{TOP}/features", lambda name: name[-1].isdigit(), 3000 // 32)
    ours, theirs = files(f"{TOP}/features"), files(tmp_path / "features")
    assert ours.keys() == theirs.keys()
    # features.json names library versions, which the image may not share. The file list holds its hash.
    differing = {name for name in ours if ours[name] != theirs[name]}
    assert differing <= {"features.json", ".regraft-files.json"}
