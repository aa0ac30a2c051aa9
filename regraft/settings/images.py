"""Settings of image classification."""

import re
from typing import Literal

import pydantic

from regraft.settings.base import Options, PathText, Text, Trait, Whole, setting
from regraft.settings.classifier import FeatureCacheOptions, HeadOptions
from regraft.settings.data import ListOptions

DEFAULT_MODEL = "facebook/dinov2-small"

Augmentation = Literal["tokens", "strong", "crop-flip", "crop", "none"]
InputScaling = Literal["minus-one-to-one", "zero-to-one", "imagenet", "caffe", "none"]
RawType = Literal["uint8", "uint16", "int32", "int64", "float16", "float32", "float64"]


class ImageListOptions(ListOptions):
    image_column: Text | None = setting(None, "The images' column: a name, or a number from 1.", Trait.LIST)
    base_dir: PathText | None = setting(
        None, "The folder or archive that holds the images.", Trait.LIST, Trait.PATH
    )
    label_pattern: Text | None = setting(
        None, "For labels in file names: a regular expression whose first group is the label."
    )

    @pydantic.field_validator("label_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("needs brackets around the label, like '^([a-z]+)_'")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error}). Try one like '^([a-z]+)_'") from None
        return pattern


class ImageRecordOptions(Options):
    HEADING = "Reading TFRecords and WebDataset"

    image_key: str | None = setting(None, "The feature that holds the image.")
    label_key: str | None = setting(None, "The feature that holds the label.")
    raw_shape: str | None = setting(None, "For raw pixels: height, width and channels, like 28x28x1.")
    raw_dtype: RawType | None = setting(None, "For raw pixels: their type.")

    @pydantic.field_validator("raw_shape")
    @classmethod
    def _three_sides(cls, shape: str | None) -> str | None:
        if shape is not None and not re.fullmatch(r"[1-9]\d{0,5}[x,][1-9]\d{0,5}[x,][134]", shape):
            raise ValueError("should be height, width and 1, 3 or 4 channels, like 28x28x1")
        return shape


class KerasOptions(Options):
    HEADING = "Checkpoint"

    architecture: PathText | None = setting(
        None, "For bare Keras weights: a keras.applications name, or to_json()'s text in a file.", Trait.FILE
    )
    input_scaling: InputScaling | None = setting(
        None, "What a Keras model expects, where its file does not say."
    )


class ImageSizeOptions(Options):
    HEADING = "Training on images"

    image_size: Whole | None = setting(
        None, "Side of the network's input. Default: the weights' own.", unset=0, ge=16, le=1024
    )


class ImageTrainingOptions(ImageSizeOptions):
    augmentation: Augmentation | None = setting(None, "How training images are augmented.")


class ClassifierOptions(ImageTrainingOptions, HeadOptions):
    """For the fit_classifier step."""


class ImageSettings(
    KerasOptions, ImageRecordOptions, ImageListOptions, ClassifierOptions, FeatureCacheOptions
):
    """Every setting of the task."""
