"""How time, memory and disk grow with the data, and what a second Dask worker gains.

Usage: python benchmarks/large_data.py FLOWER_PHOTOS SCRATCH [CASE...]

`dask` and `disk` need minio, and `disk` needs unshare.
"""

import collections
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from measuring import REGRAFT, Measured, compare, measure, require, spread

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
_SMALL_DISK_MB = 500
_RUNNER = "The whole run; the memory of the runner"
# Two virtual cores may share one real one, which no program can make up for.
_MULTIPLY = """
import time, numpy
matrix, count, end = numpy.ones((512, 512), "f"), 0, time.monotonic() + 4
while time.monotonic() < end:
    matrix @ matrix
    count += 1
print(count)
"""


def generate(*arguments: object) -> str:
    return measure(sys.executable, ROOT / "benchmarks/generated.py", *arguments).output


def by_step(*command: object) -> dict[str, tuple[float, float]]:
    """Runs a pipeline. Returns each step's time, and its process's peak megabytes."""
    began, starts, lines = time.monotonic(), dict[str, float](), list[str]()
    peaks, seen_in = dict[int, float](), collections.defaultdict[int, list[str]](list)
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )

    def follow() -> None:
        for line in process.stdout or ():
            lines.append(line)
            if re.fullmatch(r"[a-z_]+\n", line):
                starts[line.strip()] = time.monotonic()

    (follower := threading.Thread(target=follow)).start()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for pid in [process.pid, *(child.pid for child in psutil.Process(process.pid).children(True))]:
                peaks[pid] = (
                    int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
                )
                seen_in[pid] += list(starts)[-1:]
        time.sleep(0.2)
    follower.join()
    require(not process.returncode, "".join(lines[-20:]))
    print(*(line for line in lines if "accuracy" in line or "sample" in line), sep="", end="")
    largest = collections.defaultdict[str, float](float)
    for pid, steps in seen_in.items():
        # A step's process may be seen just before its name is printed. Only the runner's outlive more steps.
        step = _RUNNER if len(set(steps)) > 3 else max(steps, key=steps.count, default=_RUNNER)
        largest[step] = max(largest[step], peaks[pid])
    ends = [*list(starts.values())[1:], time.monotonic()]
    seconds = {name: end - start for (name, start), end in zip(starts.items(), ends, strict=True)}
    seconds[_RUNNER] = time.monotonic() - began
    return {name: (spent, largest[name]) for name, spent in seconds.items()}


def features(photos: str, root: Path) -> None:
    generate("one_block", root / "model")
    runs = []
    for count in (20_000, 200_000):
        generate("tiny_images", data := root / str(count), count)
        flags = "--mode", "features", "--model", root / "model", "--image-size", 28
        runs.append(by_step(REGRAFT, "run", data, "--out", root / f"run-{count}", *flags))
    small, large = runs
    print("| Step | 20,000 images | 200,000 images | Time | Memory |\n| --- | --- | --- | --- | --- |")
    for step, (seconds, peak) in small.items():
        if seconds > 1:  # a briefer one may not have been seen
            longer, higher = large[step]
            figures = f"{seconds:.0f} s, {peak:,.0f} MB | {longer:.0f} s, {higher:,.0f} MB"
            print(f"| {step} | {figures} | {longer / seconds:.1f} | {higher / max(peak, 1):.2f} |")


def rows(photos: str, root: Path) -> None:
    for count in (200_000, 2_000_000):
        generate("tiny_images", data := root / str(count), count)
        run = measure(REGRAFT, "preprocess", data, "--out", root / f"records-{count}")
        require(f"{count:,} rows = {count:,} written" in run.log + run.output, "rows were left out")
        print(f"Preprocessing {count:,} files: {run.seconds:.0f} s, {run.megabytes:.0f} MB", flush=True)
    run = measure(REGRAFT, "run", f"{data}.csv", "--out", root / "run", "--mode", "scratch", "--dry-run")
    print(f"Listing them from a CSV file: {run.seconds:.0f} s, {run.megabytes:.0f} MB")


@contextlib.contextmanager
def _minio() -> Iterator[None]:
    from servers import S3_KEYS, minio_server

    with minio_server() as address:
        os.environ.update(S3_KEYS, AWS_ENDPOINT_URL=address, AWS_EC2_METADATA_DISABLED="true")
        yield


def dask(photos: str, root: Path) -> None:
    from dask_servers import dask_cluster

    def on(workers: int) -> Measured:
        cores = sorted(os.sched_getaffinity(0))[:workers]
        with dask_cluster(tempfile.mkdtemp(dir=root), workers, cores=cores) as address:
            out = f"s3://shared/features-{workers}"
            return measure(
                REGRAFT, "extract", "s3://shared/photos", "--out", out, "--beam", f"dask {address}"
            )

    def products(cores: list[int]) -> int:
        command = sys.executable, "-c", _MULTIPLY
        runs = [subprocess.Popen(["taskset", "-c", str(n), *command], stdout=subprocess.PIPE) for n in cores]
        return sum(int(run.communicate()[0]) for run in runs)

    first, second, *_ = sorted(os.sched_getaffinity(0))
    ceilings = [products([first, second]) / products([first]) for _ in range(3)]
    print(f"Matrix products on two cores, against one: {spread(ceilings)}", flush=True)
    with _minio():
        generate("upload", photos, "s3://shared/photos")
        compare("regraft extract on two Dask workers, against one", lambda _: on(2), lambda _: on(1), 1)


def disk(photos: str, root: Path) -> None:
    generate("one_block", root / "model")
    (small := root / "disk").mkdir()
    with _minio():
        generate("large_photos", photos, "s3://shared/photos", 600, 1000, 14)
        size = int(generate("size", "s3://shared/photos")) / 2**20
        require(size >= 3 * _SMALL_DISK_MB, f"the data has only {size:.0f} MB")
        run = [
            REGRAFT,
            "run",
            "s3://shared/photos",
            "--out",
            "s3://shared/run",
            "--model",
            str(root / "model"),
        ]
        run += ["--image-size", "28", "--epochs", "2", "--patience", "2"]
        script = (
            f"mount -t tmpfs -o size={_SMALL_DISK_MB}m small {small} && cd {small} && "
            f"HOME={small} TMPDIR={small} XDG_CACHE_HOME={small} {shlex.join(run)}"
        )
        done = measure("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    require("Epoch 2/2" in done.log, "it did not train")
    print(f"{size:,.0f} MB with a disk of {_SMALL_DISK_MB} MB: {done.seconds:.0f} s\n{done.output}")


if __name__ == "__main__":
    CASES = {case.__name__: case for case in (features, rows, dask, disk)}
    for name in sys.argv[3:] or CASES:
        with tempfile.TemporaryDirectory(dir=sys.argv[2]) as scratch:
            CASES[name](sys.argv[1], Path(scratch).resolve())
