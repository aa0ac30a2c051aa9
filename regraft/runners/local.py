"""Runs the pipeline on this machine, each step in its own process or container, through kfp."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from regraft import clock, progress, storage
from regraft.errors import RegraftError
from regraft.evaluation import run_outputs
from regraft.progress import Event
from regraft.registry import addresses
from regraft.runners import kfp_local, tidying
from regraft.runners.compile import FAILURE_FILE, build_spec
from regraft.steps._artifacts import BUCKET_WORK_VARIABLE, ShardsAddress
from regraft.storage import outputs, urls
from regraft.tasks import task_named
from regraft.tasks.settings import Settings

_EVENTS = "events.jsonl"
_LOG = "run.log"


def run(
    settings: Settings, show: Callable[[Event], None], running: clock.Clock | None = None
) -> tuple[Path | None, Path]:
    """Returns the folder of the records, if the pipeline names it and it is here, and the log."""
    work = Path(outputs.local_dir(settings.out), "work")
    if work.exists() and not (work / ".regraft-lock").exists() and (work.is_file() or any(work.iterdir())):
        raise RegraftError(
            f"{work} exists, and Regraft did not write it. Name another folder for the output."
        )
    with progress.redirect_events(show):
        pipeline = build_spec(settings, str(work), settings.out)
    storage.make_private(str(work))
    environment = os.environ | {
        progress.EVENTS_VARIABLE: str(work / _EVENTS),
        progress.FAILURE_VARIABLE: str(work / FAILURE_FILE),
        BUCKET_WORK_VARIABLE: f"{settings.out}/work" if storage.is_bucket(settings.out) else "",
        urls.VARIABLE: urls.packed(map(str, pipeline.parameters.values())),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
    }
    # Only Google Cloud is a reason to ask its metadata server for credentials, and a list may lead there.
    data = settings.data_paths().values()
    values = map(str, pipeline.parameters.values())
    if all(map(os.path.isdir, data)) and not any(map(addresses.is_google_cloud, values)):
        environment["NO_GCE_CHECK"] = "true"
    with storage.locked(str(work / ".regraft-lock"), settings.out), contextlib.ExitStack() as stack:
        run_outputs.forget_verdict(settings.out)
        storage.write_bytes(str(work / kfp_local.PIPELINE_FILE), pipeline.yaml)
        arguments = None
        if settings.on == "docker":
            from regraft.runners import docker

            with progress.redirect_events(lambda event: None):
                arguments = docker.run_arguments(settings, pipeline, work, environment)
            stack.callback(docker.stop_all, work)
        storage.write_bytes(str(work / kfp_local.DOCKER_FILE), json.dumps(arguments).encode())
        tidying.rotate(work / _LOG)
        has_succeeded = False
        try:
            with clock.on_one_machine(str(work), running or clock.Clock()):
                _execute(work, task_named(pipeline.task).preloaded, environment, show)
            has_succeeded = True
        finally:
            with contextlib.suppress(OSError, ValueError):  # what is left goes after the next run
                tidying.tidy(work, pipeline.parameters.values(), has_succeeded)
        paths = json.loads((work / kfp_local.OUTPUTS_FILE).read_bytes())
    is_here = paths and not ShardsAddress.is_in(paths["records"])
    return Path(paths["records"]) if is_here else None, work / _LOG


def _execute(
    work: Path, preloaded: Sequence[str], environment: dict[str, str], show: Callable[[Event], None]
) -> None:
    events_path = work / _EVENTS
    log_path = work / _LOG
    events_path.write_bytes(b"")
    command = [sys.executable, "-P", "-m", kfp_local.__name__, str(work), *preloaded]
    step_events: list[Event] = []
    with (
        log_path.open("ab") as log,
        events_path.open("rb") as events,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            unread = b""
            running = True
            while running:
                time.sleep(0.1)
                running = process.poll() is None
                *lines, unread = (unread + events.read()).split(b"\n")
                for event in map(Event.model_validate_json, lines):
                    show(event)
                    if event.kind in ("started", "finished", "failed"):
                        step_events.append(event)
        finally:
            # kfp leaves a step running when it is stopped, so the whole process group goes.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise RegraftError(f"{_failure_cause(step_events)}\nThe full log is {log_path}")


def _failure_cause(step_events: list[Event]) -> str:
    """Describes the first failure. An exit task may have run since."""
    for event, following in zip(step_events, [*step_events[1:], None], strict=False):
        if event.kind == "failed":
            return event.text
        if event.kind == "started" and (not following or following.kind == "started"):
            return (
                f"The step {event.text} was killed, most likely for lack of memory.\n"
                "Run again to go on, if need be with a smaller --batch-size or --image-size."
            )
    return "kfp's local runner failed between steps."
