"""Settings of image classification."""

import re
from typing import Literal

import pydantic

from regraft.settings import ClassifierOptions, CommonSettings, KerasOptions, ListOptions
from regraft.settings.base import PathText, Text, Trait, Whole, setting
from regraft.settings.classifier import search_of

# With --classes, as its text tower reads their names.
NAMES_MODEL = "google/siglip-base-patch16-224"
DEFAULT_MODEL = "facebook/dinov2-small"

Augmentation = Literal["tokens", "patches", "strong", "crop-flip", "crop", "none"]
RawType = Literal["uint8", "uint16", "int32", "int64", "float16", "float32", "float64"]


class ImageSettings(ListOptions, ClassifierOptions, KerasOptions, CommonSettings):
    HEADING = "Images"

    image_column: Text | None = setting(
        None,
        "The images' column: a name, or a number from 1.",
        Trait.LIST,
        Trait.REMEMBERED,
        Trait.BATCH,
        steps=["batch_predict"],
    )
    base_dir: PathText | None = setting(
        None,
        "The folder or archive that holds the images.",
        Trait.LIST,
        Trait.DATA_FOLDER,
        Trait.BATCH,
        steps=["batch_predict"],
    )
    label_pattern: Text | None = setting(
        None,
        "For labels in file names: a regular expression whose first group is the label.",
        Trait.SOURCE,
        Trait.REMEMBERED,
    )
    image_key: str | None = setting(
        None,
        "In TFRecords or WebDataset: the feature that holds the image.",
        Trait.SOURCE,
        Trait.REMEMBERED,
        Trait.BATCH,
        steps=["batch_predict"],
    )
    label_key: str | None = setting(
        None,
        "In TFRecords or WebDataset: the feature that holds the label.",
        Trait.SOURCE,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    raw_shape: str | None = setting(
        None,
        "For raw pixels: height, width and channels, like 28x28x1.",
        Trait.SOURCE,
        Trait.REMEMBERED,
        steps=["batch_predict"],
    )
    raw_dtype: RawType | None = setting(
        None, "For raw pixels: their type.", Trait.SOURCE, Trait.REMEMBERED, steps=["batch_predict"]
    )
    image_size: Whole | None = setting(
        None,
        "Side of the network's input. Default: the weights' own.",
        steps=["extract_features", "fine_tune"],
        unset=0,
        ge=16,
        le=1024,
    )
    augmentation: Augmentation | None = setting(
        None, "How training images are augmented.", steps=["fine_tune"]
    )

    def names_recipe(self) -> bool:
        return super().names_recipe() or bool(self.augmentation)

    def following_defaults(self) -> dict[str, object]:
        if self.mode == "scratch":
            return {}
        sizes = set() if self.image_size else {"size"}
        choices = self.unnamed() | sizes | ({"view"} if self.preset == "default" else set())
        if self.classes:
            return {"search": search_of(choices - {"model"}), "model": NAMES_MODEL}
        return {"search": search_of(choices)}

    @pydantic.field_validator("label_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("needs brackets around the label, like '^([a-z]+)_'")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error}). Try one like '^([a-z]+)_'") from None
        return pattern

    @pydantic.field_validator("raw_shape")
    @classmethod
    def _three_sides(cls, shape: str | None) -> str | None:
        if shape is not None and not re.fullmatch(r"[1-9]\d{0,5}[x,][1-9]\d{0,5}[x,][134]", shape):
            raise ValueError("should be height, width and 1, 3 or 4 channels, like 28x28x1")
        return shape
