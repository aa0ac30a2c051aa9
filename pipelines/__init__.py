"""kfp pipelines."""

from regraft.pipelines.image_classification import image_classification
from regraft.pipelines.question_answering import question_answering

__all__ = ["image_classification", "question_answering"]
