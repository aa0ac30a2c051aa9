"""fine_tune on two machines: containers on a network of their own, told of each other as Vertex AI does."""

import contextlib
import json
import os
import signal
import uuid

import numpy as np
import pytest

from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.steps.fine_tune import fine_tune
from regraft.tasks.images.network import files
from regraft.tasks.settings import TaskSettings
from regraft.training.protocol import Start

OPTIONS = {"epochs": 6, "patience": 6, "batch_size": 4, "augmentation": "none", "learning_rate": 1e-3}
# The component itself, under a profiler that notes the name of each record as it is parsed for a batch.
STEP = """
import json, sys, threading
from kfp import dsl
from regraft import components

def watch(frame, event, value):
    if event == "return" and frame.f_code.co_name == "prepare" and "rows" in frame.f_locals:
        names = [row.name for row in frame.f_locals["rows"]]
        line = json.dumps({"epoch": frame.f_locals["epoch"], "names": names})
        sys.stdout.write(line + "\\n")

threading.setprofile(watch)
records, start, model, work, options = sys.argv[1:]
artifacts = dict(records=dsl.Dataset(uri=records), start=dsl.Model(uri=start), model=dsl.Model(uri=model))
components.fine_tune.python_func(**artifacts, work=work, **json.loads(options))
"""


@pytest.fixture(scope="module", params=[1, 4])
def records(request, photos, ingest, tmp_path_factory):
    """Workers share a single shard, and then see the batches of one machine. Of several, each has its own."""
    ingest(photos, out := tmp_path_factory.mktemp("records"), split="60/20/20", shards=request.param)
    return str(out)


@pytest.fixture
def cluster(engine, image, records, backbones, tmp_path):
    network = engine.networks.create(name := f"regraft-{uuid.uuid4().hex[:8]}", internal=True)

    @contextlib.contextmanager
    def start():
        hosts = {"chief": [f"{name}-chief:2222"], "worker": [f"{name}-worker:2222"]}
        paths = [records, backbones["vit"], str(tmp_path / "model"), str(tmp_path / "work")]
        containers = [
            engine.containers.run(
                image,
                ["python3", "-c", STEP, *paths, json.dumps(OPTIONS)],
                name=f"{name}-{role}",
                network=name,
                environment={
                    "TF_CONFIG": json.dumps({"cluster": hosts, "task": {"type": role, "index": 0}}),
                    "NO_GCE_CHECK": "true",
                    "HOME": "/tmp",
                },
                user=os.getuid(),
                volumes=[f"{path}:{path}" for path in (records, backbones["vit"], tmp_path)],
                # Under kfp, Python is a shell's child. As process 1, it would be immune to its own SIGABRT.
                init=True,
                detach=True,
            )
            for role in hosts
        ]
        try:
            yield containers
        finally:
            for container in containers:
                container.remove(force=True)

    yield start
    network.remove()


def finished(containers):
    assert [c.wait(timeout=400)["StatusCode"] for c in containers] == [0, 0], [
        c.logs()[-3000:] for c in containers
    ]


def assert_as_on_one_machine(folder, records, backbone, tmp_path):
    alone = fine_tune(records, Start(backbone), str(tmp_path / "alone"), TaskSettings(**OPTIONS))
    card = ModelCard.read(folder)
    assert (card.trained_on, card.best_epoch) == ("CPU on 2 machines", alone.best_epoch)
    assert [e.train_loss for e in card.history] == pytest.approx(
        [e.train_loss for e in alone.history], abs=1e-3
    )
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3))
    ours, theirs = files.read_network(folder, card), files.read_network(str(tmp_path / "alone"), alone)
    assert np.abs(ours.model(pixels) - theirs.model(pixels)).max() < 0.02


def test_two_workers_train_one_model_and_share_out_each_epoch(cluster, records, backbones, tmp_path):
    with cluster() as containers:
        finished(containers)
        seen = [[json.loads(line) for line in c.logs(stderr=False).splitlines()] for c in containers]
    total = Manifest.read(records).splits["train"].records
    for epoch in range(OPTIONS["epochs"]):
        chief, worker = (
            [name for batch in own if batch["epoch"] == epoch for name in batch["names"]] for own in seen
        )
        # The last batch is filled up with repeats that carry no weight.
        assert len({*chief, *worker}) == total <= len(chief) + len(worker) <= total + -total % 4
    if len(Manifest.read(records).splits["train"].shards) == 1:
        assert_as_on_one_machine(str(tmp_path / "model"), records, backbones["vit"], tmp_path)
    else:
        chief, worker = ({name for batch in own for name in batch["names"]} for own in seen)
        assert not chief & worker


@pytest.mark.parametrize("records", [1], indirect=True)
def test_when_a_worker_is_killed_the_other_aborts_and_the_job_resumes(cluster, records, backbones, tmp_path):
    with cluster() as (chief, worker):
        assert any(b"Epoch 1/" in line for line in chief.logs(stream=True))
        worker.kill()
        assert chief.wait(timeout=300)["StatusCode"] == 128 + signal.SIGABRT
        assert chief.logs().count(b"Lost contact with another worker") == 1
    assert not (tmp_path / "model/model.json").exists()
    with cluster() as containers:
        finished(containers)
        assert all(b"Resuming after step" in container.logs() for container in containers)
    assert_as_on_one_machine(str(tmp_path / "model"), records, backbones["vit"], tmp_path)
