"""The process that talks to MLflow. It reads a `Job`, and its last line says how that went."""

import importlib.metadata
import os
import re
import sys
import tempfile
import textwrap
import time
from collections.abc import Mapping
from typing import Any

import mlflow
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from regraft import storage, tracking
from regraft.errors import describe
from regraft.evaluation import leaderboard, run_outputs
from regraft.evaluation.metrics import Metrics
from regraft.evaluation.verdict import Verdict
from regraft.model_card import ModelCard
from regraft.registry import Registry
from regraft.registry.history import History
from regraft.tracking import Job

ALIAS = "champion"
_EXPERIMENT = "regraft"
# Its own defaults would try for many minutes.
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
# The tables with a row for each example stay out.
_ARTIFACTS = (run_outputs.REPORT, run_outputs.METRICS, leaderboard.TABLE)
_RUN = "regraft.run"
_COMPLETE = "regraft.complete"
_MODEL = "regraft.model_id"
_VERSION = "regraft.version"
_REGISTRY = "regraft.registry"


def _joined_run(client: Any) -> Any:
    """Returns the run that Kubeflow's plugin has made for this step, if this tracker has it."""
    try:
        return client.get_run(named) if (named := os.environ.pop("MLFLOW_RUN_ID", "")) else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        # Then the plugin's experiment is another tracker's too.
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
        return None


def _experiment() -> str:
    if named := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return named
    return mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME") or _EXPERIMENT).experiment_id


def _record(client: Any, job: Job, joined: Any = None) -> Any:
    """Returns MLflow's run for a job's. A step may run twice, and then finds the first one's."""
    experiment = joined.info.experiment_id if joined else _experiment()
    key = re.sub(r"[^\w.-]", "_", job.run)
    earlier = next(iter(client.search_runs([experiment], f"tags.`{_RUN}` = '{key}'", max_results=1)), None)
    if earlier and _COMPLETE in earlier.data.tags:
        return earlier
    run = joined or earlier or client.create_run(experiment, run_name=job.name or None)
    mlflow.start_run(run.info.run_id)
    mlflow.set_tag(_RUN, key)
    if verdict := job.verdict:
        mlflow.set_tags(
            {"regraft.verdict": verdict.outcome, "mlflow.note.content": "\n\n".join(verdict.reasons)[:4000]}
        )
        mlflow.log_text(verdict.to_bytes().decode(), Verdict.FILE)
    if job.files:
        _log_results(client, run.info.run_id, job.files)
    mlflow.set_tag(_COMPLETE, "true")
    mlflow.end_run("FAILED" if verdict and verdict.outcome == "stopped" else "FINISHED")
    return client.get_run(run.info.run_id)


def _log_results(client: Any, run_id: str, files: Mapping[str, str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run_outputs.copy(
            {name: path for name, path in files.items() if name in _ARTIFACTS or name.startswith("model/")},
            scratch,
        )
        card = ModelCard.read(f"{scratch}/model")
        metrics = Metrics.read(scratch)
        made_from = card.made_from
        settings = {
            f"{step}.{name}": value for step, own in made_from.settings.items() for name, value in own.items()
        }
        about = {
            "task": card.task,
            "checkpoint": made_from.checkpoint,
            "seed": made_from.seed,
            "measure": card.measure,
        }
        mlflow.log_params(settings | {f"model.{name}": value for name, value in about.items()})
        mlflow.set_tags({"regraft.summary": metrics.summary, "regraft.data": made_from.data_fingerprint})
        client.log_batch(run_id, _metrics(card, metrics))
        for name in _ARTIFACTS:
            if storage.is_file(f"{scratch}/{name}"):
                mlflow.log_artifact(f"{scratch}/{name}")
        logged = mlflow.pyfunc.log_model(
            name="model",
            loader_module="regraft.tracking.pyfunc",
            data_path=f"{scratch}/model",
            pip_requirements=[f"regraft[mlflow]=={importlib.metadata.version('regraft')}"],
        )
        mlflow.set_tag(_MODEL, logged.model_id)


def _metrics(card: ModelCard, metrics: Metrics) -> list[Metric]:
    """Returns the test scores under the names that metrics.json has, and the curves by epoch."""
    scores = dict(metrics.model_extra or {})
    scores |= {f"onnx_{name}": value for name, value in (scores.get("onnx") or {}).items()}
    points = [(name, value, 0) for name, value in scores.items()]
    for epoch in card.history:
        curves = {"train_loss": epoch.train_loss, "validation_loss": epoch.validation.loss}
        curves[f"validation_{card.measure.lower().replace(' ', '_')}"] = epoch.validation.value
        points += [(name, value, epoch.epoch) for name, value in curves.items()]
    now = round(1000 * time.time())
    return [Metric(name, value, now, step) for name, value, step in points if type(value) in (int, float)]


def _registered_model(client: Any, registry: Registry, history: History) -> str:
    """Returns the name of the registry's model in MLflow: its own, unless another model has that."""
    identity = history.versions[min(history.versions)].id
    plain = re.sub(r"[^\w.-]", "_", os.path.basename(registry.folder))
    for name in (plain, f"{plain}-{identity[:8]}"):
        if not (found := client.search_registered_models(f"name = '{name}'")):
            return client.create_registered_model(name, {_REGISTRY: identity}).name
        if found[0].tags.get(_REGISTRY) == identity:
            break
    return name


def _registered_version(client: Any, uri: str, registry: Registry, name: str, number: int) -> str:
    """Returns MLflow's number for a version, which is recorded now if an outage kept it out."""
    if found := client.search_model_versions(f"name = '{name}' AND tags.`{_VERSION}` = '{number}'"):
        return found[0].version
    folder = registry.folder_of(number)
    entry = registry.history().added[number]
    assert entry.version
    job = Job(
        uri=uri,
        run=entry.by or entry.version.id,
        name=entry.version.run_name,
        files=tracking.version_files(folder),
        verdict=Verdict.read(folder),
    )
    run = _record(client, job)
    tags = {_VERSION: str(number), "regraft.verdict": entry.outcome}
    model = run.data.tags[_MODEL]
    source = f"models:/{model}"
    made = client.create_model_version(
        name, source, run.info.run_id, tags, description=entry.version.summary, model_id=model
    )
    return made.version


def _do(job: Job) -> str:
    mlflow.set_tracking_uri(job.uri)
    client = mlflow.MlflowClient()
    joined = _joined_run(client)
    if joined:
        os.environ["MLFLOW_EXPERIMENT_ID"] = joined.info.experiment_id
    done = [f"run {_record(client, job, joined).info.run_id}"] if job.run else []
    registry = Registry(job.registry)
    if job.registry and (history := registry.history()).versions:
        name = _registered_model(client, registry, history)
        if job.run and job.files and job.verdict and job.verdict.version:
            _registered_version(client, job.uri, registry, name, job.verdict.version)
        # Until the registry stands still, as a rollback may come meanwhile.
        aliased = None
        while (current := registry.history().number) and current != aliased:
            client.set_registered_model_alias(
                name, ALIAS, _registered_version(client, job.uri, registry, name, current)
            )
            aliased = current
        done += [f"models:/{name}@{ALIAS} is version {aliased} of the registry"] if aliased else []
    return "; ".join(done) or "nothing to record"


if __name__ == "__main__":
    for variable, default in _DEFAULTS.items():
        os.environ.setdefault(variable, default)
    status = 0
    try:
        said = _do(Job.model_validate_json(sys.stdin.buffer.read()))
    except Exception as failure:
        said = textwrap.shorten(describe(failure), 300)
        status = 1
    print(f"\n{said}", flush=True)
    # At once, or the client would try again to end a run.
    os._exit(status)
