"""A kill or a full disk, at one after another of the changes that preprocess makes to files."""

import json
import resource
import subprocess
import sys

import pytest
from support.pictures import write_classes

# One process forks a child for each point, so that Beam is imported once.
_SCRIPT = """
import errno, gc, hashlib, itertools, json, os, pathlib, shutil, signal, sys
gc.disable()  # a collection in a forked child would copy the whole heap
from regraft.errors import RegraftError, describe
from regraft.tasks.images.data import sources
from support.task_parts import IMAGES
from regraft.records.count import count
from regraft.tasks.settings import TaskSettings

data, out, fault, stride = sys.argv[1:]

def run(point=None, shards=2):
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader) as pipe:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), pipe.read()
    changes = itertools.count()
    def watch(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT and out in str(arguments[0])
        if (writes or event in ("os.rename", "os.remove")) and next(changes) == point:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if event != "os.remove":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), arguments[0])
            os._exit(2)
    sys.addaudithook(watch)
    try:
        IMAGES.preprocess(sources.list_images(data), out, TaskSettings(split="none", shards=shards))
    except (RegraftError, OSError) as error:
        os.write(writer, describe(error).encode())
        os._exit(1)
    os._exit(0)

def files():
    paths = (path for path in pathlib.Path(out).rglob("*") if path.is_file())
    return {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in paths}

def counted():
    try:
        return sum(file.records for file in count([out]))
    except RegraftError:
        return None

# Not in a child, so that the children inherit what it imports.
IMAGES.preprocess(sources.list_images(data), out, TaskSettings(split="none", shards=2))
expected, results = files(), []
run(shards=1)
shutil.copytree(out, out + "-before")
for point in range(0, 200, int(stride)):
    shutil.rmtree(out)
    shutil.copytree(out + "-before", out)
    status, error = run(point)
    if not status:
        break
    records = counted()
    same = run()[0] == 0 and files() == expected
    results.append({"status": status, "error": error, "counted": records, "same": same})
print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("fault", "stride"),
    [
        ("kill", 17),
        ("full", 23),
        pytest.param("kill", 1, marks=pytest.mark.sweep),
        pytest.param("full", 3, marks=pytest.mark.sweep),
    ],
)
@pytest.mark.slow
def test_nothing_partial_looks_whole_and_a_second_run_gives_the_same_bytes(tmp_path, fault, stride):
    data = write_classes(tmp_path / "in", {"a": 2, "b": 2})
    command = [sys.executable, "-c", _SCRIPT, data, tmp_path / "out", fault, str(stride)]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    results = json.loads(done.stdout)
    assert len(results) * stride > 30
    assert {result["counted"] for result in results} <= {4, None}
    assert all(result["same"] for result in results)
    assert all("No space left" in result["error"] for result in results if result["status"] == 1)


def test_a_write_that_fails_midway_is_a_plain_error(cli, photos, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = cli("preprocess", photos, "--out", tmp_path, preexec_fn=cap)
    assert done.stderr.splitlines()[1:] == ["error: File too large."]
    assert done.returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == [".regraft-lock"]
