"""The pipeline as KFP YAML."""

import tempfile
from pathlib import Path

from regraft import storage
from regraft.settings import Settings


def compile_pipeline(settings: Settings, path: str) -> None:
    """Writes the pipeline of the settings' mode, with the settings as its parameters' defaults."""
    from kfp import compiler

    from regraft.pipelines import image_classification

    parameters = settings.parameters() | {"work": settings.out and f"{settings.out}/work"}
    with tempfile.TemporaryDirectory() as scratch:
        # kfp accepts only some file names, and could leave half a file.
        draft = Path(scratch, "pipeline.yaml")
        given = {name: value for name, value in parameters.items() if value != ""}
        compiler.Compiler().compile(
            image_classification(settings.mode), str(draft), pipeline_parameters=given
        )
        storage.write_bytes(path, draft.read_bytes())
