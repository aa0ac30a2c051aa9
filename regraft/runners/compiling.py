"""The pipeline as KFP YAML."""

import tempfile
from pathlib import Path
from typing import Any

from regraft import storage
from regraft.errors import RegraftError, some
from regraft.settings import Settings
from regraft.task import name_of_task

_TITLES = {"images": "image classification", "qa": "question answering"}


def pipeline_for(settings: Settings) -> tuple[Any, dict[str, Any]]:
    """The pipeline for the settings' task and mode, and its parameters."""
    from regraft import pipelines

    task = settings.task or (name_of_task(settings.data) if settings.data else "images")
    pipeline = (
        pipelines.question_answering() if task == "qa" else pipelines.image_classification(settings.mode)
    )
    declared = pipeline.component_spec.inputs
    changed = set(settings.model_dump(exclude_defaults=True)) - {
        "out",
        "task",
        *(["mode"] * (task == "images")),
    }
    if foreign := sorted(changed - declared.keys()):
        flags = some((f"--{name.replace('_', '-')}" for name in foreign), 20)
        raise RegraftError(f"The task is {_TITLES[task]}, which has no use for {flags}. Leave that out.")
    values = settings.parameters(task) | {"work": settings.out and f"{settings.out}/work"}
    return pipeline, {
        # kfp cannot carry None, so a switch or a number that may be unset travels as text.
        name: str(value) if declared[name].type == "String" else value
        for name, value in values.items()
        if name in declared and value != ""
    }


def compile_pipeline(settings: Settings, path: str) -> None:
    """Writes the pipeline with the settings as its parameters' defaults."""
    from kfp import compiler

    pipeline, parameters = pipeline_for(settings)
    with tempfile.TemporaryDirectory() as scratch:
        # kfp accepts only some file names, and could leave half a file.
        draft = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(pipeline, str(draft), pipeline_parameters=parameters)
        storage.write_bytes(path, draft.read_bytes())
