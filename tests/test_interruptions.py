"""A kill or a full disk, at one after another of the changes that preprocess makes to files."""

import json
import resource
import subprocess
import sys

import pytest
from pictures import write_classes

# One process forks a child for each point, so that Beam is imported once.
_SCRIPT = """
import errno, hashlib, itertools, json, os, pathlib, shutil, signal, sys
from regraft.errors import RegraftError, describe
from regraft.tasks.images import sources
from regraft.tasks.images.preprocess import preprocess
from regraft.records.count import count
from regraft.settings import PreprocessOptions

data, out, fault = sys.argv[1:]

def run(point=None, shards=2):
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with open(reader) as said:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said.read()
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
        preprocess(sources.list_images(data), out, PreprocessOptions(split="none", shards=shards))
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

import apache_beam.runners.portability.fn_api_runner.fn_runner
assert run() == (0, "")
wanted, results = files(), []
run(shards=1)
shutil.copytree(out, out + "-before")
for point in range(0, 200, 1 if fault == "kill" else 3):
    shutil.rmtree(out)
    shutil.copytree(out + "-before", out)
    status, said = run(point)
    if not status:
        break
    seen = counted()
    same = run()[0] == 0 and files() == wanted
    results.append({"status": status, "said": said, "counted": seen, "same": same})
print(json.dumps(results))
"""


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_nothing_partial_looks_whole_and_a_second_run_gives_the_same_bytes(tmp_path, fault):
    data = write_classes(tmp_path / "in", {"a": 2, "b": 2})
    done = subprocess.run([sys.executable, "-c", _SCRIPT, data, tmp_path / "out", fault], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    results = json.loads(done.stdout)
    assert len(results) > 10
    assert {result["counted"] for result in results} <= {4, None}
    assert all(result["same"] for result in results)
    assert all("No space left" in result["said"] for result in results if result["status"] == 1)


def test_a_write_that_fails_midway_is_a_plain_error(cli, photos, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = cli("preprocess", photos, "--out", tmp_path, preexec_fn=cap)
    assert (done.returncode, done.stderr.splitlines()[1:]) == (1, ["error: File too large."])
    assert [path.name for path in tmp_path.iterdir()] == [".regraft-lock"]
