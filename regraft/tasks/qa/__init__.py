"""Extractive question answering with a text encoder."""

from typing import TYPE_CHECKING

from regraft.tasks.base import TaskSpec, check_parts
from regraft.tasks.qa.settings import QuestionSettings

TASK = TaskSpec(
    title="question answering",
    settings=QuestionSettings,
    defaults={"fine-tune": {"model": "google-bert/bert-base-uncased"}},
    output_files=(
        "predictions.json",
        "nbest_predictions.json",
        "null_odds.json",
        "model/model.safetensors",
        "model/saved_model/saved_model.pb",
    ),
    architectures=("ForQuestionAnswering",),
    own_head="qa_outputs,cls/squad",
    needs_backbone=True,
    preloaded=("regraft.tasks.qa.train",),
)

if TYPE_CHECKING:
    from regraft.tasks.qa import backbone, importing, inputs, objective, report, resources
    from regraft.tasks.qa.data import sources

    check_parts(
        sources,
        backbone,
        inputs,
        objective=objective,
        report=report,
        importing=importing,
        resources=resources,
    )
