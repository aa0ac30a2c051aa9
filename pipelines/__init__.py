"""kfp pipelines."""

from regraft.pipelines.batch_prediction import batch_prediction
from regraft.pipelines.image_classification import image_classification
from regraft.pipelines.question_answering import question_answering

__all__ = ["batch_prediction", "image_classification", "question_answering"]
