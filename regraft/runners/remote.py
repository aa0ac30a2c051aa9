"""Runs the pipeline on Vertex AI or Kubeflow: stages files, submits, polls and fetches the results."""

import contextlib
import datetime
import os
import re
import socket
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from regraft import progress, storage
from regraft.errors import RegraftError, join_first
from regraft.evaluation import run_outputs
from regraft.progress import Event
from regraft.registry import addresses
from regraft.runners import staging
from regraft.runners.compile import FAILURE_FILE, PipelineSpec, build_spec
from regraft.runners.service import Service, State
from regraft.settings import Settings
from regraft.settings.base import flag_of
from regraft.storage import fingerprints
from regraft.tasks import output_files

_REQUIRED_SETTINGS = {
    "vertex": ("project", "region", "bucket", "service_account", "image"),
    "kubeflow": ("endpoint", "bucket", "image"),
}
PLATFORMS = tuple(_REQUIRED_SETTINGS)


@dataclass(frozen=True)
class Submission:
    name: str
    folder: str  # in the bucket: the results, with work/ and steps/ beside them
    pipeline: PipelineSpec
    uploads: staging.Uploads


def is_local(path: str) -> bool:
    return not addresses.is_vertex(path) and not storage.is_remote(storage.resolve(path))


def refuse_incomplete(settings: Settings) -> None:
    cloud = settings.cloud
    if missing := [flag_of(name) for name in _REQUIRED_SETTINGS[settings.on] if not getattr(cloud, name)]:
        raise RegraftError(
            f"--on {settings.on} needs {join_first(missing)}. Give that, or set it under cloud: in --config."
        )
    if settings.registry and is_local(settings.registry):
        raise RegraftError(
            f"A run in a cloud cannot write to the registry {settings.registry} on this machine.\n"
            f"Give --registry a folder like {cloud.bucket}/models, or a model like vertex://photos."
        )


def plan(settings: Settings) -> Submission:
    refuse_incomplete(settings)
    cloud, out = settings.cloud, storage.resolve(settings.out)
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(out).lower())[:40].strip("-") or "run"
    # The same --out gives the same folder, so a second run finds the first one's cache and resume state.
    default = f"{cloud.bucket}/regraft/runs/{name}-{fingerprints.of_values(socket.gethostname(), out)[:6]}"
    folder = out if storage.is_bucket(out) else default
    staged, uploads = staging.plan(settings, str(cloud.bucket))
    return Submission(name, folder, build_spec(staged, f"{folder}/work", folder), uploads)


def roles(settings: Settings) -> list[tuple[str, str, str]]:
    """Returns the IAM bindings that the run needs, as (member, role, resource)."""
    cloud = settings.cloud
    project, bucket = f"project {cloud.project}", str(cloud.bucket)
    account = cloud.service_account or "the steps' pods"
    written = [bucket, *sorted(_buckets([settings.out, settings.registry]) - _buckets([bucket]))]
    read = _buckets(settings.parameters().values()) - _buckets(written)
    members = ("you", account)
    needed = [(member, "roles/storage.objectUser", name) for name in written for member in members]
    needed += [(account, "roles/storage.objectViewer", name) for name in sorted(read)]
    if settings.on == "vertex":
        needed += [(member, "roles/aiplatform.user", project) for member in members]
        needed.append(("you", "roles/iam.serviceAccountUser", account))
        needed.append((account, "roles/storage.legacyBucketReader", bucket))
        if settings.uses_dataflow or any(machine.is_custom_job for machine in cloud.steps.values()):
            needed.append((account, "roles/iam.serviceAccountUser", account))
        if key := cloud.encryption_key:
            needed.append(("Google's service agents", "roles/cloudkms.cryptoKeyEncrypterDecrypter", key))
    if settings.uses_dataflow:
        needed += [(account, f"roles/dataflow.{role}", project) for role in ("developer", "worker")]
        needed.append((account, "roles/artifactregistry.reader", "the images' repository"))
    return sorted(needed, key=lambda role: role[0] != "you")


def _buckets(values: Iterable[object]) -> set[str]:
    return {f"gs://{str(value).split('/')[2]}" for value in values if storage.is_bucket(str(value))}


def _service(settings: Settings) -> Service:
    if settings.on == "vertex":
        from regraft.runners.vertex import Vertex

        return Vertex(settings.cloud)
    from regraft.runners.kubeflow import Kubeflow

    return Kubeflow(settings.cloud)


def run(settings: Settings, wait: bool) -> tuple[str, str]:
    """Returns where the results are, or will be, and the URL of the run's page."""
    submission = plan(settings)
    service = _service(settings)
    run_outputs.refuse_unfit_folder(submission.folder, output_files())
    staging.upload(submission.uploads)
    failure = f"{submission.folder}/work/{FAILURE_FILE}"
    storage.remove(failure)
    for folder in (submission.folder, settings.out):
        run_outputs.forget_verdict(folder)
    now = datetime.datetime.now(datetime.UTC)
    name = f"regraft-{submission.name}-{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    url = service.submit(submission.pipeline, name, f"{submission.folder}/steps")
    progress.note(f"Submitted: {url}")
    if not wait:
        return submission.folder, url
    if error := _wait(service, set(submission.pipeline.steps)):
        # A step leaves its own cause, where the service only says that it exited.
        with contextlib.suppress(FileNotFoundError):
            error = storage.read_bytes(failure).decode()
        if submission.folder != settings.out:
            run_outputs.fetch_verdict(submission.folder, settings.out)
        raise RegraftError(f"{error}\nThe logs are at {url}")
    if submission.folder != settings.out:
        run_outputs.fetch(submission.folder, settings.out)
    return settings.out, url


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
