"""Runs the pipeline on Vertex AI or Kubeflow: stages files, submits, polls and fetches the results."""

import datetime
import time
import uuid

from regraft import progress
from regraft.errors import Problems, RegraftError
from regraft.evaluation import run_outputs
from regraft.progress import Event
from regraft.runners import mirror, preflight, submission
from regraft.runners.compile import FAILURE_FILE
from regraft.runners.service import Service, State
from regraft.steps import failures
from regraft.tasks.settings import Settings


def _service(settings: Settings) -> Service:
    if settings.on == "vertex":
        from regraft.runners.vertex import Vertex

        return Vertex(settings.cloud)
    from regraft.runners.kubeflow import Kubeflow

    return Kubeflow(settings.cloud)


def run(settings: Settings, wait: bool) -> tuple[str, str]:
    """Returns where the results are, or will be, and the URL of the run's page."""
    problems = Problems()
    prepared = submission.prepare(preflight.check(settings, problems), problems)
    folder = prepared.folder
    out = settings.out
    for results in (folder, out):
        run_outputs.forget_verdict(results)
    url, cause = submit(prepared, wait)
    if not wait:
        return folder, url
    if cause:
        if folder != out:
            run_outputs.fetch_verdict(folder, out)
        raise RegraftError(f"{cause}\nThe logs are at {url}")
    if folder != out:
        run_outputs.fetch(folder, out)
    return out, url


def submit(prepared: submission.Submission, wait: bool) -> tuple[str, str]:
    """Stages the files and starts the run. Returns the URL of its page, and why it failed, if it did."""
    folder = prepared.folder
    service = _service(prepared.settings)
    mirror.upload(prepared.uploads)
    failures.forget(failure_file := f"{folder}/work/{FAILURE_FILE}")
    now = datetime.datetime.now(datetime.UTC)
    name = f"regraft-{submission.run_name(prepared.settings.out)}-{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    url = service.submit(prepared.pipeline, name, prepared.root)
    progress.note(f"Submitted: {url}")
    try:
        error = _wait(service, set(prepared.pipeline.steps)) if wait else ""
    except RegraftError as lost:
        raise RegraftError(f"{lost}\nThe run goes on at {url}, and its results go to {folder}.") from None
    return url, error and (failures.of_run(failure_file) or error)


def _wait(service: Service, steps: set[str]) -> str:
    """Polls the run, and reports each change of a step's state. Returns the service's error, if any."""
    states: dict[str, State] = {}
    started: dict[str, float] = {}
    delay = 0.5
    while True:
        status = service.status()
        for task, state in status.steps.items():
            name = task.replace("-", "_")
            if name not in steps or state == states.get(name, "waiting"):
                continue
            states[name] = state
            if state == "reused":
                progress.emit(Event(kind="reused", text=name))
            elif state == "running":
                started[name] = time.monotonic()
                progress.emit(Event(kind="started", text=name))
            elif name in started:
                progress.note(f"{name} {state} after {progress.duration(time.monotonic() - started[name])}")
            else:
                progress.note(f"{name} {state}")
        if status.state in ("succeeded", "failed"):
            return "" if status.state == "succeeded" else status.error or "The run failed, or was cancelled."
        time.sleep(delay)
        delay = min(2 * delay, 15)
