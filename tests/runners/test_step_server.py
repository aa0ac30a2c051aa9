import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, each step starts afresh")

COMPONENT = """
import os, sys

def {name}(how: str):
    print("step", os.getpid(), "colorsys" in sys.modules, os.environ.get("MARK"), flush=True)
    if how == "fail":
        raise ValueError("the cause")
    if how == "allocate":
        b"x" * 400_000_000
    if how == "die":
        os.kill(os.getpid(), 9)
"""
DRIVER = """
import json, resource, sys
from regraft.runners.step_server import StepServers

servers = StepServers(sys.argv[1:2])
print(json.dumps([servers.run(*request) for request in json.loads(sys.argv[2])]))
if "allocate" in sys.argv[2]:
    servers.close()
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def run_steps(tmp_path, module, *steps):
    def request(name, how, environment):
        given = {
            "inputs": {"parameterValues": {"how": how}},
            "outputs": {"outputFile": f"{tmp_path}/out.json"},
        }
        arguments = ["--executor_input", json.dumps(given), "--function_to_execute", name]
        return ["sh", "-ec", "", COMPONENT.format(name=name), *arguments], environment

    command = [sys.executable, "-c", DRIVER, module, json.dumps([request(*step) for step in steps])]
    # The output's pipes close only once the servers have ended too.
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    lines = done.stdout.splitlines()
    return json.loads(lines[-1]), [line.split()[1:] for line in lines if line.startswith("step")], done.stderr


def test_each_step_has_its_own_process_status_and_environment(tmp_path):
    steps = [
        ("fine_tune", "", {"MARK": "x"}),
        ("evaluate", "fail", {}),
        ("report", "die", {}),
        ("preprocess", "", {}),
    ]
    statuses, seen, log = run_steps(tmp_path, "colorsys", *steps)
    assert statuses == [0, 1, -9, 0]
    assert len({process for process, _, _ in seen}) == 4
    assert [preloaded for _, preloaded, _ in seen] == ["True", "True", "True", "False"]
    assert [mark for _, _, mark in seen] == ["x", "None", "None", "None"]
    assert "ValueError: the cause" in log


def test_a_server_that_cannot_import_leaves_its_steps_to_kfp(tmp_path):
    statuses, _, log = run_steps(tmp_path, "no_such_module", ("fine_tune", "", {}), ("preprocess", "", {}))
    assert statuses == [None, 0]
    assert "No module named 'no_such_module'" in log


@pytest.mark.slow
def test_preloading_starts_nothing_that_a_fork_would_lose():
    script = """
import threading
from regraft.runners.step_server import preload
from regraft.tasks import task_named

preload([*task_named("images").preloaded, *task_named("qa").preloaded])
from tensorflow.python.eager import context
print(threading.active_count(), bool(context.context_safe() and context.context_safe()._initialized))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "False"]


def test_what_a_step_uses_is_counted_for_the_run(tmp_path):
    *_, log = run_steps(tmp_path, "colorsys", ("evaluate", "allocate", {}))
    assert int(log.splitlines()[-1]) > 390_000
