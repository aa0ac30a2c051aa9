"""kfp pipelines."""

from regraft.pipelines.batch_prediction import batch_prediction
from regraft.pipelines.training import (
    build_pipeline,
    image_classification,
    question_answering,
    text_classification,
)

__all__ = [
    "batch_prediction",
    "build_pipeline",
    "image_classification",
    "question_answering",
    "text_classification",
]
