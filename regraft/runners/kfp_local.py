"""The process in which kfp's local runner executes a compiled pipeline.

It is separate from the user's own, so that kfp's output goes to a log and all steps can be stopped at once.
Usage: python -m regraft.runners.kfp_local WORK [MODULE...], where MODULE is imported once for all steps.
"""

import json
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.runners import tidying
from regraft.runners.step_server import StepServers
from regraft.steps._artifacts import follow
from regraft.steps._context import reduce_gc_overhead
from regraft.steps.executor import patch_kfp

PIPELINE_FILE = "pipeline.yaml"
DOCKER_FILE = "docker.json"  # the containers' arguments, or null
OUTPUTS_FILE = "outputs.json"


def _stop_with_parent(work: Path, in_containers: bool) -> None:
    """The parent holds our standard input open, so it closes however the parent ends."""
    while os.read(0, 1024):
        pass
    try:
        if in_containers:
            from regraft.runners import docker

            docker.stop_all(work)
    finally:
        os.killpg(0, signal.SIGKILL)


def _use_interpreter(command: list[str], interpreter: str) -> list[str]:
    """Replaces kfp's version, which also rewrites "python3" inside the user's paths and quotes nothing."""
    return [
        part.replace("python3 -m", f"{shlex.quote(interpreter)} -P -m") if previous in ("-c", "-ec") else part
        for previous, part in zip(["", *command], command, strict=False)
    ]


def evict_altered_outputs(cache: Path) -> None:
    """Drops cache entries whose files have changed since: kfp would serve an emptied folder as a hit."""
    for entry in cache.glob("*.json"):
        try:
            roots = tidying.outputs_in(entry)
            # A folder's own time changes when a file in it is removed.
            paths = (path for root in roots for path in (root, *root.rglob("*")))
            changed = max((path.stat().st_ctime_ns for path in paths), default=0)
            intact = changed <= entry.stat().st_mtime_ns
            for root in roots:
                follow(str(root))
        except (OSError, ValueError, RegraftError):
            intact = False
        if not intact:
            entry.unlink()


def report_cache_hits(cache_class: Any) -> None:
    """Makes kfp's cache emit an event for each step that it serves. kfp itself only logs that."""
    compute_key = cache_class.compute_key
    get = cache_class.get
    steps: dict[str, str] = {}

    def noting_step(cache: Any, component_name: str, **parts: Any) -> str:
        key = compute_key(cache, component_name, **parts)
        steps[key] = component_name.removeprefix("comp-").replace("-", "_")
        return key

    def reporting(cache: Any, key: str) -> Any:
        outputs = get(cache, key)
        if outputs is not None:
            progress.emit(progress.Event(kind="reused", text=steps[key]))
            os.utime(cache._entry_path(key))  # tidying keeps what was used last
        return outputs

    patch_kfp(cache_class, "compute_key", noting_step)
    patch_kfp(cache_class, "get", reporting)


def _use_servers(handler: ModuleType, servers: StepServers) -> None:
    """Makes kfp's subprocess runner fork its steps. If a server dies, a step's own process will say why."""
    in_own_process = handler.run_local_subprocess

    def run(full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        status = servers.run(full_command, env_vars or {})
        return in_own_process(full_command, env_vars) if status is None else status

    patch_kfp(handler, "run_local_subprocess", run)


def main(work: Path, preloaded: Sequence[str]) -> None:
    reduce_gc_overhead()
    arguments = json.loads((work / DOCKER_FILE).read_bytes())
    from kfp import components, local
    from kfp.local import cache, subprocess_task_handler

    patch_kfp(subprocess_task_handler, "replace_python_executable", _use_interpreter)
    # Only on Linux is it safe to fork a process that has loaded TensorFlow's libraries.
    servers = StepServers(preloaded) if not arguments and sys.platform == "linux" else None
    if servers:
        _use_servers(subprocess_task_handler, servers)
    threading.Thread(target=_stop_with_parent, args=(work, bool(arguments)), daemon=True).start()
    if arguments:
        from kfp.local import docker_task_handler

        from regraft.runners import docker

        patch_kfp(docker_task_handler, "run_docker_container", docker.run_container)
    logging.basicConfig(level=logging.INFO)
    report_cache_hits(cache.LocalCache)
    evict_altered_outputs(work / "cache")
    local.init(
        runner=local.DockerRunner(**arguments) if arguments else local.SubprocessRunner(use_venv=False),
        pipeline_root=str(work / "steps"),
        enable_caching=True,
        cache_root=str(work / "cache"),
    )
    finished = components.load_component_from_text((work / PIPELINE_FILE).read_text("utf-8"))()
    paths = {name: artifact.path for name, artifact in finished.outputs.items()}
    storage.write_bytes(str(work / OUTPUTS_FILE), json.dumps(paths).encode())
    if servers:
        servers.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
