"""Entity tagging with a text encoder."""

from typing import TYPE_CHECKING

from regraft.tasks.base import TaskSpec, check_parts
from regraft.tasks.entities.settings import EntitySettings

TASK = TaskSpec(
    title="entity tagging",
    settings=EntitySettings,
    defaults={"fine-tune": {"model": "distilbert/distilroberta-base"}},
    gpu_defaults={"fine-tune": {"model": "FacebookAI/roberta-base"}},
    selecting_flags=("tag_column", "tag_names", "offsets", "inclusive_ends"),
    output_files=("predictions.jsonl", "model/model.safetensors", "model/saved_model/saved_model.pb"),
    architectures=("ForTokenClassification",),
    needs_backbone=True,
    preloaded=("regraft.tasks.entities.train",),
)

if TYPE_CHECKING:
    from regraft.tasks.entities import backbone, importing, inputs, objective, report, resources
    from regraft.tasks.entities.data import sources

    check_parts(
        sources,
        backbone,
        inputs,
        objective=objective,
        report=report,
        importing=importing,
        resources=resources,
    )
