"""kfp pipelines."""

from regraft.pipelines.batch_prediction import batch_prediction
from regraft.pipelines.image_classification import image_classification
from regraft.pipelines.question_answering import question_answering
from regraft.pipelines.text_classification import text_classification

__all__ = ["batch_prediction", "image_classification", "question_answering", "text_classification"]
