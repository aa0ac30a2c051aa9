"""Composes every task's settings into those of a run, and chooses among them for each command."""

import contextlib
import inspect
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from regraft.errors import Problems, RegraftError, join_first
from regraft.settings import CheckpointOptions, ClassifierOptions, CommonSettings, EncoderOptions, ListOptions
from regraft.settings.base import SOURCE_TRAITS, PathText, Text, Trait, flag_of, setting
from regraft.settings.classifier import TargetOptions
from regraft.settings.cloud import Cloud, Platform
from regraft.settings.data import DATA_FORMS, KEPT_COLUMN_SETTINGS
from regraft.settings.gate import RegistryOptions
from regraft.settings.inference import BatchOptions, ConversionOptions
from regraft.settings.steps import Step
from regraft.storage import urls
from regraft.tasks import DEFAULT_TASK, TASKS, task_named


def _declared_by_tasks() -> list[str]:
    """Returns the settings that the tasks declare themselves. Raises if one would hide another."""
    groups = [task_named(name).settings for name in TASKS]
    declared = [(group, name) for group in groups for name in inspect.get_annotations(group)]
    for group, name in declared:
        if any(name in other.model_fields for other in groups if other is not group):
            raise TypeError(f"Two tasks have the setting {name}. Rename it, or move it to a shared group.")
    return [name for _, name in declared]


_DECLARED_BY_TASKS = _declared_by_tasks()

if TYPE_CHECKING:
    TaskName = str

    # Shared code may read only the shared groups.
    class _EveryTask(ListOptions, ClassifierOptions, EncoderOptions, CheckpointOptions, CommonSettings): ...
else:
    TaskName = Literal[tuple(TASKS)]
    _EveryTask = pydantic.create_model("_EveryTask", __base__=tuple(task_named(n).settings for n in TASKS))


class TaskSettings(_EveryTask):
    """The settings of all tasks. A `Task` hands its parts only those of its own class."""

    HEADING = "Options"

    task: TaskName | None = setting(
        None, "The task. Default: told from the data or the model.", Trait.COMMON, Trait.RUNNER
    )

    @classmethod
    def read_by(cls, *steps: Step) -> list[str]:
        """Adds for check_inputs what reads data, and the tasks' own, so that a bad value fails first."""
        names = set(super().read_by(*steps))
        if "check_inputs" in steps:
            names.update(cls.names_with(*SOURCE_TRAITS), _DECLARED_BY_TASKS)
        return [name for name in cls.model_fields if name in names]


SOURCE_FLAGS = ("task", *TaskSettings.names_with(*SOURCE_TRAITS))
LOADING_FLAGS = tuple(TaskSettings.names_with(Trait.LOADING))
RECORD_FLAGS = (*SOURCE_FLAGS, *TaskSettings.read_by("preprocess"), *TaskSettings.names_with(Trait.DATA))
CHECK_FLAGS = (
    *RECORD_FLAGS,
    *TaskSettings.read_by("strip_head"),
    *TargetOptions.model_fields,
    "model",
    "mode",
    "classes",
)


class EvaluateOptions(TaskSettings):
    keep_duplicates: bool = setting(False, "Score identical examples as often as they occur.")

    @classmethod
    def flags(cls) -> Collection[str]:
        return [*SOURCE_FLAGS, *LOADING_FLAGS, "max_rejected", "keep_duplicates", "allow"]


class CalibrateOptions(EvaluateOptions):
    @classmethod
    def flags(cls) -> Collection[str]:
        reading = (name for name in super().flags() if name not in (*LOADING_FLAGS, *KEPT_COLUMN_SETTINGS))
        return [*reading, *TargetOptions.model_fields]


class ExportOptions(EvaluateOptions, ConversionOptions):
    @classmethod
    def flags(cls) -> Collection[str]:
        return [*super().flags(), *ConversionOptions.model_fields]


class CompareOptions(EvaluateOptions):
    on_split: Literal["validation", "test"] | None = setting(
        None, "The split to compare on. Default: the runs' validation data, or all of --data."
    )
    measure: str | None = setting(None, "As for regraft run. Default: the first run's.")

    @classmethod
    def flags(cls) -> Collection[str]:
        return [*super().flags(), "on_split", "measure"]


class ExtractOptions(TaskSettings):
    @classmethod
    def flags(cls) -> Collection[str]:
        return ["model", "image_size", *cls.read_by("strip_head", "preprocess"), *SOURCE_FLAGS]


class RunOptions(RegistryOptions):
    """What a run has besides its task's settings."""

    data: PathText = setting("", DATA_FORMS, Trait.COMMON, Trait.DATA)
    origin: Annotated[Text, pydantic.AfterValidator(urls.public_names_in)] | None = setting(
        None,
        "Where DATA came from, if it is a copy, for the report and the registry.",
        Trait.INCIDENTAL,
        steps=["batch_predict"],
    )
    mlflow: PathText | None = setting(
        None,
        "Record the run and its model at this MLflow tracking URI. With --registry, move the alias champion.",
        Trait.INCIDENTAL,
        steps=["check_inputs", "report", "conclude"],
    )
    out: PathText = setting("", "Folder for the results: local, gs:// or s3://.", Trait.COMMON, Trait.RUNNER)
    on: Platform = setting("local", "Where the steps run.", Trait.COMMON, Trait.RUNNER)
    cloud: Annotated[Cloud, Trait.RUNNER] = Field(default_factory=Cloud)

    @pydantic.field_validator("mlflow")
    @classmethod
    def _is_a_tracker(cls, uri: str | None) -> str | None:
        if uri and not re.match(r"[a-z][\w+-]*://|databricks$", uri):
            raise ValueError("should be like http://localhost:5000")
        if uri and (urls.has_secret(uri) or "@" in uri):
            raise ValueError(
                "would be stored with its secret. Put that in MLFLOW_TRACKING_TOKEN, or in "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )
        return uri


class Settings(TaskSettings, RunOptions):
    """Everything about a run. Names are those of the flags of `regraft run`."""

    if TYPE_CHECKING:
        # A checker cannot see the tasks' settings, nor that a path may be given as a frame.
        def __init__(self, **values: Any) -> None: ...

    @classmethod
    def of(cls, given: object, flags: dict[str, Any]) -> Self:
        """Returns the settings for a function that takes either these or only the data, and then flags."""
        if not isinstance(given, cls):
            return cls(data=given, **flags)
        return (
            cls(**{name: getattr(given, name) for name in given.model_fields_set} | flags) if flags else given
        )

    def data_paths(self) -> dict[str, str]:
        """Returns the paths of the data sets by their settings' names, with `data` first."""
        names = sorted(self.names_with(Trait.DATA), key=lambda name: name != "data")
        return {name: path for name in names if (path := getattr(self, name))}

    def data_folders(self) -> list[str]:
        """Returns the paths of the files that the data sets name, where settings give them."""
        return [path for name in self.names_with(Trait.DATA_FOLDER) if (path := getattr(self, name))]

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
        shares = [0.0] * 3 if self.split == "none" else [float(part) for part in self.percentages.split("/")]
        train, validation, test = shares
        if not (train and (validation or self.validation_data) and (test or self.test_data)):
            raise ValueError(
                f"--split {self.split} leaves out a split, and a run needs all three. Try --split 80/10/10."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _suits_the_classes(self) -> Self:
        unsuited = {
            "--multi-label": self.multi_label,
            "--mode scratch": self.mode == "scratch",
            f"--classifier {self.classifier}": self.classifier not in (None, "auto"),
            "--transformers-compatible": getattr(self, "transformers_compatible", False),
        }
        if self.classes and (flags := join_first(flag for flag, is_given in unsuited.items() if is_given)):
            raise ValueError(
                f"--classes fits a kernel head on pretrained features, for one label each. Leave out {flags}."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _can_keep_to_the_limits(self) -> Self:
        if self.has_limits and self.mode == "scratch":
            raise ValueError(
                "--max-latency-ms and --max-size-mb choose among pretrained models. Leave out --mode scratch."
            )
        return self

    def refuse_unsuited(self, task: str) -> None:
        """Raises for a mode that the task lacks, and for settings that belong to another task."""
        chosen = task_named(task)
        given = self.model_dump(exclude_defaults=True).keys() - {"task", *RunOptions.model_fields}
        problems = Problems()
        if unused := join_first(map(flag_of, sorted(given - chosen.settings.model_fields.keys())), 20):
            problems.messages.append(
                f"The task is {chosen.title}, which has no use for {unused}. Leave that out."
            )
        if self.mode not in chosen.defaults:
            modes = " or ".join(chosen.defaults)
            problems.messages.append(
                f"The task is {chosen.title}, which has no --mode {self.mode}. Give --mode {modes}."
            )
        problems.raise_any()

    def with_defaults_of(self, task: str) -> Self:
        """Returns a copy in which the settings that are unset have a task's own defaults."""
        defaults: dict[str, object] = dict(task_named(task).defaults.get(self.mode, {}))
        defaults |= self.only(task_named(task).settings).following_defaults()
        with contextlib.suppress(RegraftError):  # a faulty machine is reported with the other problems
            if self.on != "local" and self.cloud.machine("fine_tune", self.on).gpus:
                defaults |= task_named(task).gpu_defaults.get(self.mode, {})
        return self.model_copy(
            update={name: getattr(self, name) or value for name, value in defaults.items()}
        )

    def parameters(self, task: str = DEFAULT_TASK) -> dict[str, Any]:
        """Returns the settings as pipeline parameters, with the task's defaults. Unset ones are left out."""
        return self.with_defaults_of(task).model_dump(
            exclude=set(self.names_with(Trait.RUNNER)), exclude_none=True
        )


class PredictionSettings(Settings, BatchOptions):
    """Everything about a batch prediction. It is a `Settings`, so that every runner takes it."""

    @classmethod
    def flags(cls) -> Collection[str]:
        """Returns those that apply, besides `model`, `data`, `out` and `cloud`."""
        return [*{*cls.read_by("batch_predict")} - {"origin"}, *LOADING_FLAGS, "task", "on", "max_rejected"]
