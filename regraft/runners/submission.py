"""Prepares what a run or a schedule in a cloud is given: its folder, its pipeline and its staged files."""

import contextlib
import os
import re
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regraft import progress, storage
from regraft.errors import Problems
from regraft.runners import kubeflow_defaults, preflight, staging
from regraft.runners.compile import PipelineSpec, build_spec
from regraft.runners.mirror import Uploads
from regraft.runners.plans import plan_for
from regraft.settings.cloud import Cloud
from regraft.storage import fingerprints
from regraft.storage.types import KMS_KEY_VARIABLE
from regraft.tasks.settings import Settings


@dataclass(frozen=True)
class Submission:
    settings: Settings  # with the platform's defaults
    folder: str  # in the bucket: the results, with work/ beside them
    pipeline: PipelineSpec
    uploads: Uploads

    @property
    def root(self) -> str:
        """Returns the folder for the steps' artifacts."""
        return f"{self.folder}/steps"


def run_name(out: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", os.path.basename(out).lower())[:40].strip("-") or "run"


def results_folder(settings: Settings, schedule: str = "") -> str:
    """Returns --out if steps can write there, and otherwise a folder in the bucket."""
    bucket = str(settings.cloud.bucket)
    out = settings.out and storage.resolve(settings.out)
    if storage.is_bucket(out) and storage.is_gcs(out) == storage.is_gcs(bucket):
        return out
    if schedule:
        return f"{bucket}/regraft/schedules/{schedule}"
    # The same --out gives the same folder, so a second run finds the first one's cache and resume state.
    return f"{bucket}/regraft/runs/{run_name(out)}-{fingerprints.of_values(socket.gethostname(), out)[:6]}"


def plan(settings: Settings) -> Submission:
    """Plans a run with no credentials: nothing is asked of the service, and no model is downloaded."""
    settings = preflight.check_settings(settings, problems := Problems())
    return _plan(settings, problems, results_folder(settings), fetch_model=False)


def prepare(
    settings: Settings, problems: Problems, schedule: str = "", notify: Sequence[str] = ()
) -> Submission:
    """Tries the bucket, and plans. Raises `problems`, which `preflight.check` began, with its own."""
    folder = results_folder(settings, schedule)
    if settings.cloud.bucket:
        with problems.collect():
            preflight.refuse_unreachable_store(settings.cloud)
            for results in dict.fromkeys([folder] if schedule else [folder, settings.out]):
                plan_for(settings).refuse_unfit_folder(results)
    prepared = _plan(settings, problems, folder, fetch_model=not problems.messages, notify=notify)
    if settings.on == "kubeflow" and (store := kubeflow_defaults.describe_store(settings.cloud)):
        progress.note(store)
    return prepared


def _plan(
    settings: Settings, problems: Problems, folder: str, fetch_model: bool, notify: Sequence[str] = ()
) -> Submission:
    with problems.collect():
        staged, uploads = staging.plan(settings, fetch_model)
        pipeline = build_spec(staged, f"{folder}/work", folder, notify)
    problems.raise_any()
    return Submission(settings, folder, pipeline, uploads)


@contextlib.contextmanager
def encrypted(cloud: Cloud) -> Iterator[None]:
    """Has what this machine writes to Cloud Storage use the run's key, as the steps' writes do."""
    before = os.environ.get(KMS_KEY_VARIABLE, "")
    os.environ[KMS_KEY_VARIABLE] = cloud.encryption_key or before
    try:
        yield
    finally:
        os.environ[KMS_KEY_VARIABLE] = before
