"""The evaluate step."""

from typing import ClassVar

import pydantic

from regraft import outputs, progress
from regraft.documents import Document
from regraft.errors import RegraftError
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.records.splitting import TEST, UNSPLIT
from regraft.settings import PredictOptions
from regraft.task import Evaluation, task_named


class Metrics(Document):
    """The task's own figures stand beside these fields."""

    model_config = pydantic.ConfigDict(extra="allow")

    FILE: ClassVar[str] = "metrics.json"
    HOLDS: ClassVar[str] = "an evaluation"

    task: str
    split: str
    summary: str


def evaluate(
    model: str, records: str, out: str, split: str = TEST, options: PredictOptions | None = None
) -> Evaluation:
    """Scores the model as it was saved, not as it stood in memory."""
    task = ModelCard.read(model).task
    if (other := Manifest.read(records).task) != task:
        raise RegraftError(f'The model is for the task "{task}", and the records for "{other}". Check both.')
    with outputs.staged(out, Metrics.FILE) as staging:
        evaluation = task_named(task).evaluate(model, records, split, staging, options or PredictOptions())
        Metrics(task=task, split=split, summary=evaluation.summary, **evaluation.metrics).write(staging)
    if split != UNSPLIT:
        progress.note(f"{split.capitalize()} {evaluation.summary}")
    return evaluation
