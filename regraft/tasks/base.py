"""The contract of a task: plain data, and a few parts in modules with fixed names.

Five modules each define one subclass:

    data/examples.py  `regraft.data.preprocess.Examples`
    train.py          `regraft.training.protocol.Job`, built from (records, start, options, devices, work)
    model.py          `Model`
    export.py         `regraft.tasks.exportable.Exportable` (optional)
    runtime.py        `regraft.tasks.runtime.Runtime`, which serves that export without TensorFlow (optional)

The others hold functions, and each has a protocol here. Wherever one takes `options`, that is the task's
own class of settings.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, overload

from regraft.settings import CommonSettings
from regraft.settings.model import Mode
from regraft.settings.steps import Step

if TYPE_CHECKING:
    from regraft.checkpoints.strip import Inspection
    from regraft.classification.extraction import Extraction
    from regraft.data.listing import Listing
    from regraft.data.sources.paths import DataPath, SourceListing
    from regraft.data.sources.sample import Match, Sample
    from regraft.evaluation.explanation import Explanation
    from regraft.evaluation.metrics import Scorer
    from regraft.model_card import ModelCard
    from regraft.objectives.base import Labelled, Objective
    from regraft.objectives.formatters import ModelOutput
    from regraft.settings import CheckpointOptions, ClassifierOptions
    from regraft.storage.feature_cache import FeatureCache
    from regraft.storage.frames import Frame
    from regraft.tasks.inputs import InputReader


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """What a task's `__init__.py` holds as `TASK`. That is imported even for --help, so it imports little.

    Attributes:
        title: Like "image classification", for messages.
        settings: Its class of settings.
        defaults: For each mode that it has, the settings whose defaults are its own: at least `model`.
        gpu_defaults: Likewise, those that differ for a run whose steps are given a GPU.
        selecting_flags: The settings that only its own data can need.
        output_files: What it adds to a run's output folder. A user's files of these names are never replaced.
        architectures: How the classes of Transformers end whose trained checkpoints `importing` opens.
        own_head: Scopes, with commas, of a head that already does this task and so is not stripped.
        needs_backbone: Whether strip_head runs before preprocess, which needs the vocabulary.
        frozen_features: Whether extract_features, audit_data and fit_classifier run, with `features`.
        reads_data_folder: Whether steps open files beside the listed ones, so that a container needs all.
        truncates: Whether a prediction can be `truncated`, which a batch then has a column for.
        explains: Whether its model has `explain`.
        preloaded: Slow imports of its later steps, which a local run makes once for all of them.
    """

    title: str
    settings: type[CommonSettings]
    defaults: Mapping[Mode, Mapping[str, str]]
    gpu_defaults: Mapping[Mode, Mapping[str, str]] = field(default_factory=dict)
    selecting_flags: Sequence[str] = ()
    output_files: Sequence[str] = ()
    architectures: Sequence[str] = ()
    own_head: str = ""
    needs_backbone: bool = False
    frozen_features: bool = False
    reads_data_folder: bool = False
    truncates: bool = False
    explains: bool = False
    preloaded: Sequence[str] = ()


class Sources(Protocol):
    """data/sources.py. Like all of `data`, it never imports TensorFlow."""

    def match(self, sample: Sample) -> Match:
        """Says how sure it is that the data is for this task."""

    def list_path(self, data: DataPath) -> SourceListing:
        """Lists the files at one path, and counts their rows."""

    def refuse_unfit(self, listing: Listing, options: Any) -> None:
        """Raises if a quick look shows that the data cannot be trained on."""


@dataclass(frozen=True)
class ModelSummary:
    description: str  # follows the model's name
    image_size: int = 0


class Backbones(Protocol):
    """backbone.py."""

    def check_config(self, folder: str, name: str) -> None:
        """Refuses a model that this task cannot build, given a folder with only its configuration."""

    def check(self, backbone: str, name: str, options: Any) -> ModelSummary:
        """Refuses a model that does not suit the options. `backbone` is empty from scratch."""


class Predictor(ABC):
    """What the server asks of a trained model, or of its export.

    Attributes:
        card: The model's.
        fields: The type of each part of an input, by the name that a request gives it.
        example: Any input that `prepare` takes.
    """

    card: ModelCard
    fields: Mapping[str, type]
    example: Any

    @abstractmethod
    def prepare(self, value: Any) -> Any:
        """Does an input's share of the work before the network, on any thread. Raises BadInputError."""

    @abstractmethod
    def infer(self, prepared: Iterable[Any], expected: int) -> Iterator[ModelOutput]:
        """Predicts prepared inputs in order, and advances the progress meter.

        `expected` is about how many will come, in this call and later ones, which may justify compiling.
        """

    def warm_up(self) -> ModelOutput:
        """Predicts the example, so that no request waits for the network to be traced or compiled."""
        return next(self.infer([self.prepare(self.example)], 1))

    def decoded_size(self, value: Any) -> int:
        """Tells cheaply how many pixels `prepare` makes of an input that was sent. Raises BadInputError."""
        return 0

    def parts_of(self, value: Any) -> Mapping[str, Any]:
        """Returns the `fields` of a good input, for the server's log."""
        return {next(iter(self.fields)): self.prepare(value)}


class Model(Predictor):
    """A trained model, as `regraft.load` returns it. It is built from (folder, options)."""

    @property
    def labels(self) -> list[str]:
        return self.card.labels

    @overload
    def predict(self, inputs: Frame, explain: bool = False, **options: Any) -> Any: ...
    @overload
    def predict(self, inputs: object, explain: bool = False) -> list[Any]: ...
    def predict(self, inputs: Any, explain: bool = False, **options: Any) -> Any:
        """Predicts one input or several.

        Args:
            inputs: An input, an iterable of them, or a data frame with a row for each.
            explain: Whether a classifier's predictions get an `explanation`.
            options: For a frame, the flags of `regraft predict` that say how to read and what to answer.

        Returns:
            A list with a prediction for each input. For a frame, a frame with the same rows, in which one
            that could not be predicted has a `reason`.

        Raises:
            RegraftError: An input outside a frame is bad, or a frame cannot be read at all.
        """
        from regraft.tasks import answers

        return answers.in_python(self, inputs, explain, options)

    def listed(self, inputs: Any) -> list[Any]:
        """Returns what `predict` was given, one input or several, as a list."""
        return list(inputs)

    @abstractmethod
    def predict_list(self, inputs: list[Any], /) -> list[Any]:
        """Returns a prediction for each input. Raises for the first bad one."""

    def explain(self, given: Any, prediction: Any) -> Explanation:
        """Tells what spoke for the prediction of an input, if the task `explains`."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, records: str, split: str, out: str, cache: FeatureCache) -> Scorer:
        """Predicts a split, and writes each example's prediction into `out`. Returns what scores them."""

    def use_folds(self) -> None:
        """Has `evaluate` give the fold's prediction for an example that the model was cross-validated on."""
        return None


class Objectives(Protocol):
    """objective.py. A task without one has the classifiers', which `regraft.objectives` holds."""

    @property
    def OBJECTIVES(self) -> Sequence[Objective]: ...

    def objective_for(self, labelled: Labelled) -> Objective: ...


class FrozenFeatures(Protocol):
    """features, for a task with `frozen_features`."""

    def extract_features(self, asked: Extraction, options: Any) -> object:
        """Writes the frozen features of records."""

    def extractor(self, backbone: str, options: Any) -> Callable[[Any], Any]:
        """Returns a function for tf.data, from one input or a batch to their features."""

    def fit_classifier(
        self, features: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool
    ) -> object:
        """Fits a head on those features, and writes a model folder."""


class Report(Protocol):
    """report.py, which is optional."""

    def section(self, evaluation: str, records: str, findings: str) -> str:
        """Returns the task's part of the report, as HTML."""


class Importing(Protocol):
    """importing.py, for a task with `architectures`."""

    def import_checkpoint(self, inspection: Inspection, name: str, options: CheckpointOptions) -> str:
        """Returns a model folder for a checkpoint trained elsewhere, or "" if it is not for this task."""


@dataclass(frozen=True)
class DataSize:
    rows: int
    bytes: int
    largest_shard: int  # in bytes, of the files that hold many examples
    archived: bool


@dataclass(frozen=True)
class Need:
    """What a step takes. Memory and disk are in bytes."""

    memory: float
    disk: float
    seconds: float  # of work that more cores do not speed up
    core_seconds: float
    gpu_seconds: float = 0  # in place of `core_seconds`, where there is a GPU


class PortableList(NamedTuple):
    """A list that names other files, rewritten so that it holds in a bucket."""

    files: Mapping[str, str | bytes]  # list.jsonl and what it names, by name: each a path or its content
    settings: Mapping[str, object]  # those that read the new list


class Resources(Protocol):
    """resources.py, which is optional: what a run needs, and what a cloud needs of local data."""

    def size_of(self, listing: Listing) -> DataSize:
        """Sizes the data from its listing alone."""

    def needs(self, data: DataSize, options: Any, in_bucket: bool) -> Mapping[Step, Need]:
        """Estimates what each step takes. `in_bucket` says that the steps' outputs go to one."""

    def relative_work(self, folder: str, size: int) -> float:
        """Takes a model's configuration and the bytes of its weights. Returns its work over the default's."""

    def side_files(self, folder: str) -> list[str]:
        """Returns the names of the files in a folder that must be staged with the data files in it."""

    def portable_list(self, listing: Listing, index: int, options: Any) -> PortableList | None:
        """Rewrites a source, if it lists other files."""


def check_parts(
    sources: Sources,
    backbone: Backbones,
    inputs: InputReader,
    *,
    objective: Objectives | None = None,
    features: FrozenFeatures | None = None,
    report: Report | None = None,
    importing: Importing | None = None,
    resources: Resources | None = None,
) -> None:
    """Has mypy hold a task's modules to their protocols. It is called under TYPE_CHECKING."""
