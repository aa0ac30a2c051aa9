"""A frozen backbone of any task, as a function for tf.data."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

from regraft.checkpoints.strip import strip_head
from regraft.errors import Problems
from regraft.library_logs import import_tensorflow
from regraft.settings import CheckpointOptions
from regraft.tasks import DEFAULT_TASK, TASKS, task_named
from regraft.tasks.loading import Task
from regraft.tasks.settings import ExtractOptions


def feature_extractor(
    model: str | os.PathLike[str] | None = None, image_size: int | None = None, **options: Any
) -> Callable[..., Any]:
    """Returns a function from images or texts to feature vectors, which `tf.data.Dataset.map` takes as it is.

    An image is a file's bytes, or RGB pixels from 0 to 255 of any size. A text is a string. Either comes
    alone or in a batch, and further arguments, such as labels, are passed through.

    Args:
        model: Any checkpoint, which tells the task. By default, that of `task`, or else the one for images.
        image_size: As for `regraft extract`, like `options`.
    """
    settings = ExtractOptions.among(ExtractOptions.flags(), options | {"image_size": image_size})
    import_tensorflow()
    import tensorflow as tf

    asked = task_named(settings.task or DEFAULT_TASK)
    name = os.fspath(model or asked.defaults["features"]["model"])
    others = [] if settings.task else [task for task in map(task_named, TASKS) if task.frozen_features]

    def task_for(folder: str, shown: str) -> Task:
        return next(
            (task for task in others if task.name != asked.name and _suits(task, folder, shown)), asked
        )

    def check_config(folder: str, shown: str) -> None:
        task_for(folder, shown).backbone.check_config(folder, shown)

    with tempfile.TemporaryDirectory() as backbone:
        strip_head(name, backbone, settings.only(CheckpointOptions), check_config=check_config)
        task = task_for(backbone, name)
        features = task.features.extractor(backbone, settings.only(task.settings))

    def extract(inputs: Any, *rest: Any) -> Any:
        return (features(inputs), *rest) if rest else features(inputs)

    return tf.autograph.experimental.do_not_convert(extract)


def _suits(task: Task, folder: str, name: str) -> bool:
    problems = Problems()
    with problems.collect():
        task.backbone.check_config(folder, name)
    return not problems.messages
