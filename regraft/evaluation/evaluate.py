"""The evaluate step."""

from typing import ClassVar

import pydantic

from regraft import outputs, progress
from regraft.documents import Document
from regraft.errors import RegraftError
from regraft.evaluation.intervals import reliability
from regraft.feature_cache import FeatureCache
from regraft.model_card import ModelCard
from regraft.records.examples import Examples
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
    model: str,
    records: str,
    out: str,
    split: str = TEST,
    options: PredictOptions | None = None,
    cache: FeatureCache = FeatureCache(),
) -> Evaluation:
    """Scores the model as it was saved, not as it stood in memory."""
    task = ModelCard.read(model).task
    if (other := Manifest.read(records).task) != task:
        raise RegraftError(f'The model is for the task "{task}", and the records for "{other}". Check both.')
    with outputs.staged(out, Metrics.FILE) as staging:
        found = task_named(task).evaluate(model, records, split, staging, options or PredictOptions(), cache)
        if marks := found.marks:
            marks.write(staging)
            found.metrics.update(reliability(marks.confidence, [points == 100 for points in marks.points]))
        Metrics(task=task, split=split, summary=found.summary, **found.metrics).write(staging)
    if cache:
        cache.trim(set(Examples.read(records).digests()))
    if found.warning:
        progress.note(f"Warning: {found.warning}")
    if split != UNSPLIT:
        progress.note(f"{split.capitalize()} {found.summary}")
    return found
