"""The process in which kfp's local runner executes a compiled pipeline.

It is separate from the user's own, so that kfp's output goes to a log and all steps can be stopped at once.
Usage: python -m regraft.runners.kfp_local WORK [MODULE...], where MODULE is imported once for all steps.
"""

import json
import logging
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from regraft import progress, storage
from regraft.errors import RegraftError
from regraft.runners.step_server import StepServers
from regraft.steps._artifacts import follow
from regraft.steps._context import reduce_gc_overhead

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
            outputs = json.loads(entry.read_bytes()).values()
            roots = [Path(item["uri"]) for item in outputs if isinstance(item, dict) and "uri" in item]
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


class _CacheHits(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hit := re.match(r"Task (\S+) cache hit", record.getMessage()):
            progress.emit(progress.Event(kind="reused", text=hit[1].replace("-", "_")))


def _patch(module: ModuleType, name: str, replacement: object) -> None:
    """Replaces one of kfp's functions. Plain assignment would do nothing once kfp had renamed it."""
    if not hasattr(module, name):
        raise AttributeError(f"{module.__name__} has no {name}. Install the kfp in constraints.txt.")
    setattr(module, name, replacement)


def _use_servers(handler: ModuleType, servers: StepServers) -> None:
    """Makes kfp's subprocess runner fork its steps. If a server dies, a step's own process will say why."""
    in_own_process = handler.run_local_subprocess

    def run(full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        status = servers.run(full_command, env_vars or {})
        return in_own_process(full_command, env_vars) if status is None else status

    _patch(handler, "run_local_subprocess", run)


def main(work: Path, preloaded: Sequence[str]) -> None:
    reduce_gc_overhead()
    arguments = json.loads((work / DOCKER_FILE).read_bytes())
    from kfp import components, local
    from kfp.local import subprocess_task_handler

    _patch(subprocess_task_handler, "replace_python_executable", _use_interpreter)
    # Only on Linux is it safe to fork a process that has loaded TensorFlow's libraries.
    servers = StepServers(preloaded) if not arguments and sys.platform == "linux" else None
    if servers:
        _use_servers(subprocess_task_handler, servers)
    threading.Thread(target=_stop_with_parent, args=(work, bool(arguments)), daemon=True).start()
    if arguments:
        from kfp.local import docker_task_handler

        from regraft.runners import docker

        _patch(docker_task_handler, "run_docker_container", docker.run_container)
    logging.basicConfig(level=logging.INFO, handlers=[logging.StreamHandler(), _CacheHits()])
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
