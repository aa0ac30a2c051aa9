"""Image classification."""

from typing import TYPE_CHECKING

from regraft.tasks.base import TaskSpec, check_parts
from regraft.tasks.images.settings import DEFAULT_MODEL, ImageSettings

TASK = TaskSpec(
    title="image classification",
    settings=ImageSettings,
    defaults={
        "fine-tune": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "features": {"model": DEFAULT_MODEL, "classifier": "auto"},
        "scratch": {"model": "resnet18", "classifier": "logistic"},
    },
    selecting_flags=("image_column", "base_dir", "label_pattern", "image_key"),
    output_files=("predictions.csv", "model/model.keras", "model/saved_model/saved_model.pb"),
    frozen_features=True,
    reads_data_folder=True,
    explains=True,
    preloaded=("regraft.tasks.images.features", "keras_hub"),
)

if TYPE_CHECKING:
    from regraft.tasks.images import backbone, features, inputs, report, resources
    from regraft.tasks.images.data import sources

    check_parts(sources, backbone, inputs, features=features, report=report, resources=resources)
