"""kfp pipelines."""

from regraft.pipelines.image_classification import image_classification

__all__ = ["image_classification"]
