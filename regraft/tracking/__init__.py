"""Records runs in MLflow. Its client works in a process of its own, which a deadline ends."""

import importlib.util
import subprocess
import sys
from collections.abc import Mapping
from typing import ClassVar

from regraft import progress, storage
from regraft.errors import RegraftError, describe
from regraft.evaluation.verdict import Verdict
from regraft.registry import Registry
from regraft.storage import urls
from regraft.storage.documents import Document, Value

# What a run keeps of its time limit.
USUAL_SECONDS = 20
_HEALTH_SECONDS = 3
_BASE_SECONDS = 60
_SLOWEST_BYTES_A_SECOND = 2e6


class Tracker(Document):
    """Lies in a registry whose current version has MLflow's alias, so that a rollback can move that."""

    FILE: ClassVar[str] = "mlflow.json"
    HOLDS: ClassVar[str] = "the address of a tracker"
    REMEDY: ClassVar[str] = "Remove it, and give --mlflow again."

    uri: str


class Job(Value):
    """What the client's process is asked to do.

    Attributes:
        uri: The tracker's.
        run: The id of the pipeline's run. Without one, only the alias is moved.
        name: What MLflow calls that run.
        files: The path of each of its results, by the name that it has in --out.
        verdict: Its outcome, with a registry.
        registry: That one's folder.
    """

    uri: str
    run: str = ""
    name: str = ""
    files: Mapping[str, str] = {}
    verdict: Verdict | None = None
    registry: str = ""


def refuse_if_not_installed() -> None:
    if not importlib.util.find_spec("mlflow"):
        raise RegraftError("--mlflow needs MLflow's client. Run: pip install 'regraft[mlflow]'")


def version_files(folder: str) -> dict[str, str]:
    return {entry.name: f"{folder}/{entry.name}" for entry in storage.walk(folder)}


def record_run(uri: str, run: str, name: str, files: Mapping[str, str]) -> None:
    """Records a run that has no registry. A failure only warns."""
    try:
        _do(Job(uri=uri, run=run, name=name, files=files), files)
    except Exception as error:  # nothing of the tracker's may fail a run
        progress.note(f"Warning: the run is not in MLflow at {uri}. {describe(error)}")


def follow(
    registry: Registry, uri: str, run: str = "", name: str = "", verdict: Verdict | None = None
) -> None:
    """Moves the alias to a registry's current version, after recording a run that was given `uri`.

    Without `uri`, it is the tracker that the registry's last such run had, if any. A failure only warns.
    """
    known = uri
    try:
        if uri and run and registry.exists():
            Tracker(uri=uri).write(registry.folder)
        elif not uri and Tracker.is_in(registry.folder):
            known = Tracker.read(registry.folder).uri
        if not known:
            return
        history = registry.history()
        added = history.added.get(verdict.version or 0) if verdict else None
        files = version_files(verdict.folder) if verdict and added and added.by == run else {}
        job = Job(
            uri=known, run=run * bool(uri), name=name, files=files, verdict=verdict, registry=registry.folder
        )
        _do(job, files or (version_files(registry.folder_of(history.number)) if history.number else {}))
    except Exception as error:  # nothing of the tracker's may fail a run or a rollback
        progress.note(
            f"Warning: MLflow at {known} was not brought up to date. {describe(error)}\n"
            "The next run with this registry moves its alias."
        )


def _do(job: Job, uploaded: Mapping[str, str]) -> None:
    refuse_if_not_installed()
    if storage.is_web(job.uri):
        _refuse_if_down(job.uri)
    size = sum(entry.size for entry in map(storage.stat, uploaded.values()) if entry)
    seconds = _BASE_SECONDS + size / _SLOWEST_BYTES_A_SECOND
    command = [sys.executable, "-P", "-m", f"{__name__}.client"]
    try:
        done = subprocess.run(
            command, input=job.model_dump_json(), capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise RegraftError(f"It took over {progress.duration(seconds)}.") from None
    said = urls.public_names_in(done.stdout.strip().rpartition("\n")[2])
    if done.returncode:
        raise RegraftError(said or f"Its client ended with status {done.returncode}.")
    progress.note(f"MLflow: {said}")


def _refuse_if_down(uri: str) -> None:
    """Is quicker than the client's import. A refusal will do, as the server may want a token."""
    import requests

    try:
        status = requests.get(f"{uri.rstrip('/')}/health", timeout=_HEALTH_SECONDS).status_code
    except requests.exceptions.SSLError:  # the client has settings of its own for certificates
        return
    except requests.RequestException:
        raise RegraftError("It does not answer.") from None
    if status >= 500:
        raise RegraftError(f"It answers with status {status}.")
