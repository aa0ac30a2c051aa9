"""Two workers as real processes on loopback, and how each ends when one of them fails."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from regraft.model_card import ModelCard
from regraft.steps import failures

pytestmark = pytest.mark.sweep

# The step itself, so that the wrapper that records a run's cause is in play.
STEP = """
import sys
from types import SimpleNamespace
from regraft.steps import fine_tune

*paths, work, epochs = sys.argv[1:]
records, start, model = (SimpleNamespace(uri=path, path=path) for path in paths)
fine_tune.run(
    records=records, start=start, model=model, scratch_model="", work=work,
    epochs=int(epochs), patience=int(epochs), batch_size=8, augmentation="none",
)
"""
# A job of the test's own, whose second worker asks for more memory than there is.
HUNGRY_STEP = """
import os
from support.hungry import HungryJob
from regraft.steps._context import reported
from regraft.training.devices import visible_devices
from regraft.training.loop import train
from regraft.training.devices import aborting_if_peer_lost

with reported("fine_tune"), aborting_if_peer_lost():
    devices = visible_devices()
    train(HungryJob(devices, fits=2 if devices.worker else 8), devices, os.devnull, "")
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def cluster(records, one_layer_backbone, tmp_path):
    """Starts a chief and a worker. Each records a cause of failure in a file named for its role."""

    @contextlib.contextmanager
    def start(epochs, step=STEP):
        hosts = {"chief": [free_address()], "worker": [free_address()]}
        paths = [records, one_layer_backbone, tmp_path / "model", tmp_path / "work"]
        processes = {
            role: subprocess.Popen(
                [sys.executable, "-c", step, *paths, str(epochs)],
                env=os.environ
                | {
                    "TF_CONFIG": json.dumps({"cluster": hosts, "task": {"type": role, "index": 0}}),
                    "REGRAFT_FAILURE": str(tmp_path / f"{role}.txt"),
                },
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for role in hosts
        }
        try:
            yield processes
        finally:
            for process in processes.values():
                process.kill()
                process.communicate()

    return start


def ending(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def assert_aborted(process):
    status, output = ending(process)
    assert status == -signal.SIGABRT, output[-3000:]
    assert output.count("Lost contact with another worker") == 1
    assert "Traceback" not in output


@pytest.mark.parametrize(("killed", "survivor"), [("worker", "chief"), ("chief", "worker")])
def test_a_worker_that_loses_its_peer_aborts_and_records_no_cause(cluster, tmp_path, killed, survivor):
    with cluster(epochs=10_000) as processes:
        assert any("Epoch 2/" in line for line in processes["chief"].stdout)
        processes[killed].kill()
        assert_aborted(processes[survivor])
    assert not list(tmp_path.glob("*.txt"))
    assert len(list(tmp_path.glob("work/resume/*/state.npz"))) == 1


def test_a_workers_own_error_exits_with_1_and_is_the_only_cause(cluster, tmp_path):
    (tmp_path / "model").touch()
    with cluster(epochs=1) as processes:
        assert ending(processes["chief"])[0] == 1
        assert_aborted(processes["worker"])
    assert "is a file" in failures.of_run(str(tmp_path / "chief.txt"))
    assert not failures.of_run(str(tmp_path / "worker.txt"))

    (tmp_path / "model").unlink()
    with cluster(epochs=1) as processes:
        endings = [ending(process) for process in processes.values()]
    assert [(status, "Resuming after step" in output) for status, output in endings] == [(0, True)] * 2
    assert ModelCard.read(str(tmp_path / "model")).trained_on == "CPU on 2 machines"
    assert not list(tmp_path.glob("work/resume/*/state.npz"))


def test_only_the_worker_that_runs_out_of_memory_says_so(cluster, tmp_path):
    with cluster(epochs=1, step=HUNGRY_STEP) as processes:
        assert ending(processes["worker"])[0] == 1
        assert_aborted(processes["chief"])
    assert "--accumulation-steps 2," in failures.of_run(str(tmp_path / "worker.txt"))
    assert not failures.of_run(str(tmp_path / "chief.txt"))


@pytest.mark.parametrize(("silent", "survivor"), [("worker", "chief"), ("chief", "worker")])
def test_a_peer_that_falls_silent_is_lost_too(cluster, silent, survivor):
    # A preempted machine closes no connections, so only its missing heartbeats tell.
    with cluster(epochs=10_000) as processes:
        assert any("Epoch 2/" in line for line in processes["chief"].stdout)
        processes[silent].send_signal(signal.SIGSTOP)
        assert_aborted(processes[survivor])
