"""A Dask scheduler and its workers as separate processes on loopback."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from support.servers import free_port, wait_for

DASK = str(Path(sys.executable).with_name("dask"))


@contextlib.contextmanager
def _running(*command, **options):
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def dask_cluster(folder, workers, threads=1, cores=(), **variables):
    """Yields the scheduler's address. Each worker has its own home, and with `cores` one of those."""
    import distributed

    port = free_port()
    address, local = f"tcp://127.0.0.1:{port}", ("--host", "127.0.0.1", "--no-dashboard")
    local += ("--dashboard-address", "127.0.0.1:0")
    with contextlib.ExitStack() as stack:
        wait_for(port, stack.enter_context(_running(DASK, "scheduler", "--port", str(port), *local)))
        for number in range(workers):
            (home := Path(folder, f"worker-{number}")).mkdir()
            own = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(home))
            command = DASK, "worker", address, "--no-nanny", "--nthreads", str(threads), *local
            pinned = ("taskset", "--cpu-list", str(cores[number])) if cores else ()
            stack.enter_context(_running(*pinned, *command, cwd=home, env=os.environ | own | variables))
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120) if workers else None
        yield address
