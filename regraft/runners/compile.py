"""Compiles the pipeline to KFP YAML."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.registry import addresses
from regraft.runners import kubeflow_defaults
from regraft.runners.plans import plan_for
from regraft.settings.base import PATH_TRAITS
from regraft.settings.cloud import Machine
from regraft.storage import urls
from regraft.tasks.settings import Settings

FAILURE_FILE = "failure.txt"
_EXPANDED = re.compile(r"\$\$|\$\([A-Z_]+\)")


@dataclass(frozen=True)
class PipelineSpec:
    yaml: bytes  # with the parameters as its defaults
    parameters: dict[str, Any]
    steps: dict[str, tuple[Machine, str]]  # each step's machine and image
    task: str


def build_spec(settings: Settings, work: str, results: str = "", notify: Sequence[str] = ()) -> PipelineSpec:
    """Compiles the pipeline for the settings' task, mode and platform, and warns of unused settings.

    Args:
        settings: The run's settings, which become the parameters' defaults.
        work: The folder that all steps share.
        results: The folder to copy the results to, if any.
        notify: E-mail addresses, for a run with a registry on Vertex AI.
    """
    from kfp import compiler

    from regraft.pipelines._resources import Steps

    failure_file = f"{work}/{FAILURE_FILE}" if storage.is_bucket(work) else ""
    steps = Steps(settings.cloud, settings.on, bool(settings.beam), failure_file, notify)
    task, pipeline, values = plan_for(settings).pipeline(steps)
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
        if settings.on == "kubeflow" and name != "origin" and (match := _EXPANDED.search(str(value))):
            raise RegraftError(f'{name} is {value}, and Kubernetes would expand "{match[0]}". Rename it.')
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
