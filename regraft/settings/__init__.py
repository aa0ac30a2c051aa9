"""Every setting is declared once, in a group. This module joins groups into what each step or command takes.

Flags, settings files and pipeline parameters all follow from these classes.
"""

import contextlib
import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field

from regraft.errors import RegraftError
from regraft.settings import classifier, images, qa, text
from regraft.settings.base import Number, Options, PathText, Text, Trait, flag_of, setting
from regraft.settings.cloud import Cloud, Platform
from regraft.settings.data import DATA_FORMS, EncodingOptions, HeldOutOptions, RecordOptions
from regraft.settings.gate import GateOptions, RegistryOptions
from regraft.settings.images import ClassifierOptions
from regraft.settings.inference import BatchOptions, ConversionOptions
from regraft.settings.model import ModelOptions, StripOptions, TaskName
from regraft.settings.qa import WindowOptions
from regraft.settings.training import LoopOptions
from regraft.storage import urls
from regraft.tasks import DEFAULT_TASK, task_named

__all__ = ["ClassifierOptions", "GateOptions"]


class SourceOptions(text.TextListOptions, images.ImageRecordOptions, images.ImageListOptions):
    """How to read the data."""


class PreprocessOptions(WindowOptions, RecordOptions):
    """For the preprocess step."""


class CheckpointOptions(qa.BertFileOptions, images.KerasOptions, StripOptions):
    """For the strip_head step."""


class TrainingOptions(
    qa.AnswerOptions, images.ImageTrainingOptions, classifier.ObjectiveOptions, LoopOptions
):
    """For the fine_tune step."""


class PredictOptions(qa.QuestionSettings):
    """For loading a model."""


class TaskOptions(Options):
    """For the commands that take DATA, but train nothing."""

    task: TaskName | None = setting(None, "What the data is for. Default: told from it or the model.")


class InspectOptions(TaskOptions, SourceOptions):
    """For regraft count and regraft show."""


class IngestOptions(SourceOptions, PreprocessOptions, HeldOutOptions):
    """From a user's data to records."""


class PreprocessCommandOptions(TaskOptions, qa.BertFileOptions, IngestOptions):
    model: PathText | None = setting(None, "Whose vocabulary to use. Default: the task's.")


class EvaluateOptions(TaskOptions, PredictOptions, SourceOptions):
    HEADING = "Options"

    max_rejected: Number = RecordOptions.model_fields["max_rejected"]  # type: ignore[assignment]
    keep_duplicates: bool = setting(False, "Score identical examples as often as they occur.")


class ExportOptions(EvaluateOptions, ConversionOptions):
    """For regraft export."""


class CompareOptions(EvaluateOptions):
    HEADING = "Options"

    on_split: Literal["validation", "test"] | None = setting(
        None, "The split to compare on. Default: the runs' validation data, or all of --data."
    )
    measure: str | None = setting(None, "As for regraft run. Default: the first run's.")


class ExtractOptions(
    TaskOptions, CheckpointOptions, SourceOptions, PreprocessOptions, images.ImageSizeOptions
):
    model: PathText = setting(images.DEFAULT_MODEL, "Any checkpoint that regraft run takes.", Trait.COMMON)


class CheckOptions(CheckpointOptions, IngestOptions, ModelOptions):
    """For regraft check."""


class InputOptions(CheckOptions, TrainingOptions):
    """For the check_inputs step."""


class CommonSettings(
    RegistryOptions, StripOptions, EncodingOptions, RecordOptions, HeldOutOptions, ModelOptions, LoopOptions
):
    """The settings that every task has."""

    data: PathText = setting("", DATA_FORMS, Trait.COMMON, Trait.DATA)
    origin: Annotated[Text, pydantic.AfterValidator(urls.public_names_in)] | None = setting(
        None, "Where DATA came from, if it is a copy, for the report and the registry.", Trait.INCIDENTAL
    )
    out: PathText = setting("", "Folder for the results: local, gs:// or s3://.", Trait.COMMON, Trait.RUNNER)
    on: Platform = setting("local", "Where the steps run.", Trait.COMMON, Trait.RUNNER)
    cloud: Annotated[Cloud, Trait.RUNNER] = Field(default_factory=Cloud)


class Settings(InputOptions, qa.QuestionSettings, images.ImageSettings, CommonSettings):
    """Everything about a run. Names are those of the flags of `regraft run`."""

    def data_paths(self) -> dict[str, str]:
        """Returns the paths of the data sets by their settings' names, with `data` first."""
        names = sorted(self.names_with(Trait.DATA), key=lambda name: name != "data")
        return {name: path for name in names if (path := getattr(self, name))}

    @property
    def uses_dataflow(self) -> bool:
        return (self.beam or "").startswith("dataflow")

    @pydantic.model_validator(mode="after")
    def _suits_the_platform(self) -> Self:
        if self.on == "kubeflow" and any(machine.is_custom_job for machine in self.cloud.steps.values()):
            raise ValueError("machine_type, disk_gb, spot and workers need --on vertex.")
        if self.on == "kubeflow" and re.search(r"dataflow|--runner[= ](?!\S*Dask)", self.beam or ""):
            raise ValueError(
                'On Kubeflow, the one runner that --beam can name is Dask, like "dask tcp://scheduler:8786".'
            )
        if self.uses_dataflow and (self.on != "vertex" or not self.cloud.dataflow_image):
            raise ValueError(
                "--beam dataflow needs --on vertex, and dataflow_image under cloud: in --config."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _has_every_split(self) -> Self:
        shares = [0.0] * 3 if self.split == "none" else [float(part) for part in self.split.split("/")]
        train, validation, test = shares
        if not (train and (validation or self.validation_data) and (test or self.test_data)):
            raise ValueError(
                f"--split {self.split} leaves out a split, and a run needs all three. Try --split 80/10/10."
            )
        return self

    def unused_by(self, task: str) -> list[str]:
        """Returns the flags of the settings that were given, but belong to another task."""
        chosen = task_named(task)
        unused = self.model_dump(exclude_defaults=True).keys() - CommonSettings.model_fields.keys()
        unused -= chosen.settings.model_fields.keys()
        return list(map(flag_of, sorted(unused if self.mode in chosen.defaults else unused | {"mode"})))

    def parameters(self, task: str = DEFAULT_TASK) -> dict[str, Any]:
        """Returns the settings as pipeline parameters, with the task's defaults. Unset ones are left out."""
        values = self.model_dump(exclude=set(self.names_with(Trait.RUNNER)), exclude_none=True)
        defaults = dict(task_named(task).defaults.get(self.mode, {}))
        with contextlib.suppress(RegraftError):  # a faulty machine is reported with the other problems
            if self.on != "local" and self.cloud.machine("fine_tune", self.on).gpus:
                defaults |= task_named(task).gpu_defaults.get(self.mode, {})
        return values | {name: values.get(name) or default for name, default in defaults.items()}


class PredictionSettings(Settings, BatchOptions):
    """Everything about a batch prediction. It is a `Settings`, so that every runner takes it."""

    # Those that apply, besides `model`, `data`, `out` and `cloud`.
    FLAGS: ClassVar[Sequence[str]] = (
        *BatchOptions.model_fields,
        *PredictOptions.model_fields,
        *("task", "on", "beam", "base_dir", "image_column", "label_column", "separator", "encoding", "sheet"),
        *("image_key", "label_key", "raw_shape", "raw_dtype", "text_column", "multi_label", "max_rejected"),
        "text_addresses",
    )
