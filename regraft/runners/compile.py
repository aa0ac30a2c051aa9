"""The pipeline as KFP YAML."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.registry import addresses
from regraft.settings import CommonSettings, Settings
from regraft.settings.base import PATH_TRAITS, flag_of
from regraft.settings.cloud import Machine
from regraft.tasks import DEFAULT_TASK, detect_task, task_named

FAILURE_FILE = "failure.txt"


@dataclass(frozen=True)
class Compiled:
    yaml: bytes  # with the parameters as its defaults
    parameters: dict[str, Any]
    steps: dict[str, tuple[Machine, str]]  # with their images


def task_of(settings: Settings) -> str:
    return settings.task or (detect_task(settings.data) if settings.data else DEFAULT_TASK)


def _refuse_unused_settings(settings: Settings, task: str) -> None:
    chosen = task_named(task)
    unused = settings.model_dump(exclude_defaults=True).keys() - CommonSettings.model_fields.keys()
    unused -= chosen.settings.model_fields.keys()
    if settings.mode not in chosen.defaults:
        unused.add("mode")
    if unused:
        flags = join_first(map(flag_of, sorted(unused)), 20)
        raise RegraftError(f"The task is {chosen.title}, which has no use for {flags}. Leave that out.")


def compiled(settings: Settings, work: str, results: str = "", notify: Sequence[str] = ()) -> Compiled:
    """Compiles the pipeline for the settings' task, mode and platform. It copies its results to `results`.

    With addresses to `notify`, which only Vertex AI can do, it has its parameters built in.
    """
    from kfp import compiler

    from regraft.pipelines._resources import Steps
    from regraft.pipelines._signature import build_pipeline

    task = task_of(settings)
    _refuse_unused_settings(settings, task)
    failure_file = f"{work}/{FAILURE_FILE}" if storage.is_bucket(work) else ""
    steps = Steps(settings.cloud, settings.on, bool(settings.beam), failure_file)
    pipeline = build_pipeline(task, settings.mode, bool(settings.registry), steps)
    declared = pipeline.component_spec.inputs
    beam = settings.cloud.beam_options(settings.beam or "", f"{work}/dataflow")
    values = settings.parameters(task) | {"work": work, "results": results, "beam": beam}
    if settings.registry:
        values["registry"] = addresses.qualified(settings.registry, settings.cloud)
    if addresses.is_vertex(values["model"]):
        values["model"] = addresses.qualified(values["model"], settings.cloud)
    paths = settings.names_with(*PATH_TRAITS)
    for name, value in values.items():
        if name in paths and value.startswith("~"):  # a container has another home
            values[name] = os.path.expanduser(value)
        if isinstance(value, str) and "{{" in value:
            raise RegraftError(f'{name} is {value}, and kfp reads "{{{{" as a placeholder. Rename it.')
    parameters = {
        # kfp cannot carry None, so a switch or a number that may be unset travels as text.
        name: str(value) if declared[name].type == "String" else value
        for name, value in values.items()
        if name in declared and value != ""
    }
    if notify:
        from regraft.pipelines._email import notifying

        pipeline, parameters = notifying(pipeline, parameters, notify), {}
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(draft), pipeline_parameters=parameters)
        return Compiled(draft.read_bytes(), parameters, steps.placed)


def compile_pipeline(settings: Settings, path: str) -> None:
    out = settings.out and storage.resolve(settings.out)
    results = out if settings.registry or storage.is_bucket(out) else ""
    storage.write_bytes(path, compiled(settings, out and f"{out}/work", results).yaml)
