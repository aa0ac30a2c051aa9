"""Text classification."""

from typing import TYPE_CHECKING

from regraft.tasks.base import TaskSpec, check_parts
from regraft.tasks.text.settings import TextSettings

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

TASK = TaskSpec(
    title="text classification",
    settings=TextSettings,
    defaults={
        # A linear head, so that the fine-tuned model is a whole classifier in Transformers.
        "fine-tune": {"model": _MODEL, "classifier": "logistic"},
        "features": {"model": _MODEL, "classifier": "auto"},
    },
    gpu_defaults={"fine-tune": {"model": "FacebookAI/roberta-base"}},
    selecting_flags=("text_column", "text_pair", "data_format"),
    output_files=(
        "predictions.csv",
        "model/model.safetensors",
        "model/head.safetensors",
        "model/saved_model/saved_model.pb",
    ),
    architectures=("ForSequenceClassification",),
    needs_backbone=True,
    frozen_features=True,
    reads_data_folder=True,
    truncates=True,
    explains=True,
    preloaded=("regraft.tasks.text.train",),
)

if TYPE_CHECKING:
    from regraft.tasks.text import backbone, features, importing, inputs, report, resources
    from regraft.tasks.text.data import sources

    check_parts(
        sources, backbone, inputs, features=features, report=report, importing=importing, resources=resources
    )
