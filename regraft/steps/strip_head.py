"""The strip_head step."""

from typing import Any

from regraft import progress
from regraft.checkpoints.strip import strip_head
from regraft.settings import CheckpointOptions
from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import read_settings, step
from regraft.tasks import task_named


@step
def run(checkpoint: str, backbone: Artifact, task: str, checkpoint_fingerprint: str, **settings: Any) -> None:
    options = read_settings(CheckpointOptions, **settings)
    own_head = task_named(task).own_head
    stripped = strip_head(checkpoint, location(backbone), options, checkpoint_fingerprint, own_head)
    progress.note(stripped.summary())
    backbone.metadata.update(stripped.model_dump(include={"source", "checkpoint", "architecture", "kept"}))
    backbone.metadata.update(kind="backbone", dropped=stripped.dropped[:100])
