"""Compiles the pipeline to KFP YAML."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import progress, storage
from regraft.data.listing import Listing
from regraft.errors import RegraftError, join_first
from regraft.inference.load import FoundModel, locate_model
from regraft.registry import addresses
from regraft.runners import kubeflow_defaults
from regraft.settings import PredictionSettings, PredictOptions, Settings
from regraft.settings.base import PATH_TRAITS
from regraft.settings.cloud import Machine
from regraft.storage import urls
from regraft.tasks import DEFAULT_TASK, detect_task, list_data, task_named

FAILURE_FILE = "failure.txt"
_EXPANDED = re.compile(r"\$\$|\$\([A-Z_]+\)")


@dataclass(frozen=True)
class PipelineSpec:
    yaml: bytes  # with the parameters as its defaults
    parameters: dict[str, Any]
    steps: dict[str, tuple[Machine, str]]  # each step's machine and image
    task: str


def task_of(settings: Settings) -> str:
    """Returns the name of the task that the settings name, or else that their data or their model is for."""
    if isinstance(settings, PredictionSettings) and not settings.task:
        return model_of(settings).card.task
    return settings.task or (detect_task(settings.data, settings) if settings.data else DEFAULT_TASK)


def model_of(settings: PredictionSettings) -> FoundModel:
    return locate_model(
        addresses.qualified(model, settings.cloud)
        if addresses.is_vertex(model := str(settings.model))
        else model,
        settings.only(PredictOptions),
    )


def listing_of(settings: Settings) -> Listing:
    """Lists the data as the run's steps will."""
    task = task_of(settings)
    if isinstance(settings, PredictionSettings):
        is_unseen = settings.on == "kubeflow" and settings.cloud.is_on_volume(str(settings.model))
        options = settings if is_unseen else model_of(settings).card.reading_with(settings)
        return task_named(task).input_reader().list_inputs([settings.data], options)
    return list_data(task, settings.data, settings)


def _refuse_unused_settings(settings: Settings, task: str) -> None:
    if unused := settings.unused_by(task):
        title, flags = task_named(task).title, join_first(unused, 20)
        raise RegraftError(f"The task is {title}, which has no use for {flags}. Leave that out.")


def build_spec(settings: Settings, work: str, results: str = "", notify: Sequence[str] = ()) -> PipelineSpec:
    """Compiles the pipeline for the settings' task, mode and platform, and warns of unused settings.

    Args:
        settings: The run's settings, which become the parameters' defaults.
        work: The folder that all steps share.
        results: The folder to copy the results to, if any.
        notify: E-mail addresses, for a run with a registry on Vertex AI.
    """
    from kfp import compiler

    from regraft.pipelines import batch_prediction
    from regraft.pipelines._resources import Steps
    from regraft.pipelines._signature import build_pipeline
    from regraft.runners import unused_settings

    failure_file = f"{work}/{FAILURE_FILE}" if storage.is_bucket(work) else ""
    steps = Steps(settings.cloud, settings.on, bool(settings.beam), failure_file, notify)
    if isinstance(settings, PredictionSettings):  # one pipeline serves every task
        task, pipeline = settings.task or DEFAULT_TASK, batch_prediction(steps)
        values = settings.model_dump(exclude_none=True)
    else:
        _refuse_unused_settings(settings, task := task_of(settings))
        if settings.measure:
            task_named(task).measure(settings.measure)  # a wrong name fails before anything is submitted
        pipeline, values = (
            build_pipeline(task, settings.mode, bool(settings.registry), steps),
            settings.parameters(task),
        )
        if warning := unused_settings.warning_for(settings, steps.resources):
            progress.note(warning)
    declared = pipeline.component_spec.inputs
    beam = settings.cloud.beam_options(settings.beam or "", f"{work}/dataflow")
    values |= {"work": work, "results": results, "beam": beam}
    if settings.registry:
        values["registry"] = addresses.qualified(settings.registry, settings.cloud)
    if addresses.is_vertex(values["model"]):
        values["model"] = addresses.qualified(values["model"], settings.cloud)
    values = {name: value for name, value in values.items() if name in declared}
    paths = settings.names_with(*PATH_TRAITS)
    for name, value in values.items():
        if name in paths and value.startswith("~"):  # a container has another home
            values[name] = os.path.expanduser(value)
        if isinstance(value, str) and "{{" in value:
            raise RegraftError(f'{name} is {value}, and kfp reads "{{{{" as a placeholder. Rename it.')
        if settings.on == "kubeflow" and name != "origin" and (found := _EXPANDED.search(str(value))):
            raise RegraftError(f'{name} is {value}, and Kubernetes would expand "{found[0]}". Rename it.')
    parameters = {
        # kfp cannot carry None, so a switch or a number that may be unset travels as text.
        name: str(value) if declared[name].type == "String" else value
        for name, value in values.items()
        if value != ""
    }
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(path), pipeline_parameters=parameters)
        return PipelineSpec(path.read_bytes(), parameters, steps.resources, task)


def refuse_secrets(settings: Settings) -> None:
    """Raises if a pipeline that is kept, as a file or by a schedule, would have to hold a URL's secrets."""
    paths = {name: getattr(settings, name) or "" for name in settings.names_with(*PATH_TRAITS)}
    if secret := [f"{name} ({path})" for name, path in paths.items() if urls.has_secret(path)]:
        raise RegraftError(
            f"A URL with a password or a query cannot be stored in a pipeline: {join_first(secret)}.\n"
            "Copy the file to a bucket that the steps can read, and name that."
        )


def compile_pipeline(settings: Settings, path: str) -> None:
    refuse_secrets(settings)
    settings = kubeflow_defaults.fill(settings)
    out = settings.out and storage.resolve(settings.out)
    results = out if settings.registry or storage.is_bucket(out) else ""
    storage.write_bytes(path, build_spec(settings, out and f"{out}/work", results).yaml)
