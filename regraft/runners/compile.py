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
from regraft.settings import PATH_SETTINGS, RUNNER_SETTINGS, Settings
from regraft.settings.cloud import Machine
from regraft.tasks import name_of_task

FAILURE_FILE = "failure.txt"
_TITLES = {"images": "image classification", "qa": "question answering"}


@dataclass(frozen=True)
class Compiled:
    yaml: bytes  # with the parameters as its defaults
    parameters: dict[str, Any]
    steps: dict[str, tuple[Machine, str]]  # with their images


def task_of(settings: Settings) -> str:
    return settings.task or (name_of_task(settings.data) if settings.data else "images")


def compiled(settings: Settings, work: str, results: str = "", notify: Sequence[str] = ()) -> Compiled:
    """The pipeline for the settings' task, mode and platform. With `results`, it publishes them there.

    With addresses to `notify`, which only Vertex AI can do, it has its parameters built in.
    """
    from kfp import compiler

    from regraft import pipelines
    from regraft.pipelines._resources import Steps

    task = task_of(settings)
    failure_file = f"{work}/{FAILURE_FILE}" if storage.is_bucket(work) else ""
    steps = Steps(settings.cloud, settings.on, bool(settings.beam), failure_file)
    pipeline = (
        pipelines.question_answering(bool(settings.registry), steps)
        if task == "qa"
        else pipelines.image_classification(settings.mode, bool(settings.registry), steps)
    )
    declared = pipeline.component_spec.inputs
    changed = set(settings.model_dump(exclude_defaults=True)) - (
        RUNNER_SETTINGS - ({"mode"} if task == "qa" else set())
    )
    if foreign := sorted(changed - declared.keys()):
        flags = join_first((f"--{name.replace('_', '-')}" for name in foreign), 20)
        raise RegraftError(f"The task is {_TITLES[task]}, which has no use for {flags}. Leave that out.")
    beam = settings.cloud.beam_options(settings.beam or "", f"{work}/dataflow")
    values = settings.parameters(task) | {"work": work, "results": results, "beam": beam}
    if settings.registry:
        values["registry"] = addresses.qualified(settings.registry, settings.cloud)
    if addresses.is_vertex(values["model"]):
        values["model"] = addresses.qualified(values["model"], settings.cloud)
    for name, value in values.items():
        if name in PATH_SETTINGS and value.startswith("~"):  # a container has another home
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
