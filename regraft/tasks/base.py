"""What a task gives the shared steps, so that they need not know images from text."""

from __future__ import annotations

import importlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from regraft.errors import RegraftError
from regraft.settings.base import Options

if TYPE_CHECKING:
    import numpy as np

    from regraft.checkpoints.strip import Inspection
    from regraft.classification.extraction import Extraction
    from regraft.data.accounting import Account
    from regraft.data.listing import Listing
    from regraft.evaluation.measures import Measure
    from regraft.evaluation.metrics import Scorer
    from regraft.model_card import ModelCard
    from regraft.objectives.base import Labelled, Objective
    from regraft.records.manifest import Manifest
    from regraft.settings import (
        CheckpointOptions,
        ClassifierOptions,
        InputOptions,
        PredictOptions,
        PreprocessOptions,
        Settings,
        SourceOptions,
        TrainingOptions,
    )
    from regraft.settings.model import Mode
    from regraft.storage.feature_cache import FeatureCache
    from regraft.tasks.batch_inputs import InputReader
    from regraft.tasks.exportable import Exportable
    from regraft.training.protocol import Devices, Job, Start


@dataclass(frozen=True)
class ModelSummary:
    description: str  # follows the model's name
    image_size: int = 0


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


class ModelOutput(NamedTuple):
    """A prediction, with what a batch run and the server need besides."""

    prediction: Any
    unfamiliarity: float | None = None
    features: np.ndarray | None = None


class Upload(NamedTuple):
    """A file that was sent to the server."""

    content: bytes
    media_type: str  # like "text/csv", or "" if the sender told none
    charset: str | None = None


class Model(Protocol):
    card: ModelCard

    def predict(self, inputs: Any) -> Sequence[Any]: ...


class Task(Protocol):
    """A task subclasses this, and implements at least the abstract methods.

    Its module is imported even for --help, so each method imports what it needs itself.
    """

    title: str
    # For each mode that it has, the settings whose defaults are its own: at least `model`.
    defaults: ClassVar[Mapping[Mode, Mapping[str, str]]]
    # Likewise, those that differ for a run whose steps are given a GPU.
    gpu_defaults: ClassVar[Mapping[Mode, Mapping[str, str]]] = {}
    # The settings that only its own data can need.
    selecting_flags: Sequence[str] = ()
    # The settings that it has besides CommonSettings.
    settings: type[Options] = Options
    # What it adds to a run's output folder. A user's files of these names are never replaced.
    output_files: Sequence[str] = ()
    # Scopes, with commas, of a head that already does this task and so is not stripped.
    own_head: str = ""
    preprocess_needs_backbone: bool = False
    # Whether steps open files beside the listed ones, so that a container needs the whole folder.
    reads_data_folder: bool = False
    # Slow imports of its later steps, which a local run makes once for all of them.
    preloaded: Sequence[str] = ()
    # The module that has its `OBJECTIVES` and `objective_for`.
    objectives: str = "regraft.objectives"

    @abstractmethod
    def list_data(self, data: str, validation_data: str, test_data: str, options: SourceOptions) -> Listing:
        """Lists the files of the data sets."""

    @abstractmethod
    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        """Reads every row and decides its fate, as `preprocess` would."""

    @abstractmethod
    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: PreprocessOptions,
        for_training: bool,
        rejects_dir: str = "",
        backbone: str = "",
    ) -> Manifest:
        """Writes the records. Too many rejected rows are listed in `rejects_dir`, or else in `out`."""

    @abstractmethod
    def check_model(self, backbone: str, name: str, options: InputOptions) -> ModelSummary:
        """Refuses a model that does not suit the options. `backbone` is empty from scratch."""

    @abstractmethod
    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job:
        """Builds the network and its batches, for the training loop."""

    @abstractmethod
    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Scorer:
        """Predicts a split, and writes each example's prediction into `out`. Returns what scores them."""

    @abstractmethod
    def load(self, folder: str, options: PredictOptions) -> Model:
        """Opens a model folder."""

    @abstractmethod
    def read_inputs(self, arguments: Sequence[Any]) -> list[Any]:
        """Turns the command line's arguments into inputs for a model's `predict`."""

    @abstractmethod
    def read_instance(self, instance: Any, index: int) -> Any:
        """Turns a request's JSON into one such input. It must never name a file to be read."""

    def objective_for(self, labelled: Labelled) -> Objective:
        return importlib.import_module(self.objectives).objective_for(labelled)

    def measure(self, name: str, labelled: Labelled | None = None) -> Measure:
        """Returns the measure that a user names. Without data, it may be that of any of its objectives."""
        from regraft.evaluation.measures import named

        kinds = (
            [self.objective_for(labelled)]
            if labelled
            else importlib.import_module(self.objectives).OBJECTIVES
        )
        return named(name, [measure for kind in kinds for measure in kind.measures])

    def recognises(self, path: str) -> bool:
        """Returns whether the data is plainly for this task."""
        return False

    def extract_features(self, extraction: Extraction, image_size: int | None) -> None:
        """Writes the frozen features of records, for a task whose graph has that step."""
        raise RegraftError(f"The records are for {self.title}, which has no frozen features.")

    def fit_classifier(
        self, features: str, backbone: str, out: str, options: ClassifierOptions, saved_model: bool
    ) -> None:
        """Fits a head on those features, and writes a model folder."""
        raise RegraftError(f"The features are for {self.title}, which fits no head on them.")

    def check_data(self, listing: Listing) -> None:
        """Refuses data that is plainly unfit for training."""
        return None

    def preview(self, listing: Listing, scratch: str, options: InputOptions, backbone: str) -> Account:
        """Is `account_for`, plus the warnings that depend on the model. `backbone` is empty without one."""
        return self.account_for(listing, scratch, options)

    def read_inputs_with(self, arguments: Sequence[Any], options: SourceOptions) -> list[Any]:
        """Is `read_inputs`, for a task whose inputs lie in files that `options` say how to read."""
        return self.read_inputs(arguments)

    def size_of(self, listing: Listing) -> DataSize | None:
        """Sizes the data from its listing alone, for a task that has `needs`."""
        return None

    def needs(self, data: DataSize, settings: Settings, in_bucket: bool) -> Mapping[str, Need]:
        """Estimates what each step takes. `in_bucket` says that the steps' outputs go to one."""
        return {}

    def side_files(self, folder: str) -> list[str]:
        """Returns the names of the files in a folder that must be staged with the data files in it."""
        return []

    def portable_list(self, listing: Listing, index: int) -> dict[str, str | bytes]:
        """For a source that lists other files: a list.jsonl and those files, by name, for staging."""
        return {}

    def check_config(self, folder: str, name: str) -> None:
        """Refuses a model that this task cannot build, given a folder with only its configuration."""
        return None

    def may_import(self, folder: str, name: str) -> bool:
        """Tells from such a folder whether `import_model` could take the model."""
        return False

    def import_model(self, inspection: Inspection, name: str, options: CheckpointOptions) -> str:
        """Returns a model folder for a checkpoint trained elsewhere, or "" if it is not for this task."""
        return ""

    def name_input(self, given: Any) -> str:
        """Returns what a message calls one of `read_inputs`' inputs."""
        return str(given)

    def prepare(self, model: Model, given: Any) -> Any:
        """Does an input's share of the work before the network, on any thread. Raises BadInputError."""
        return given

    def infer(self, model: Model, prepared: Iterable[Any], expected: int) -> Iterator[ModelOutput]:
        """Predicts prepared inputs in order, and advances the progress meter.

        `expected` is about how many will come, in this call and later ones, which may justify compiling.
        """
        return map(ModelOutput, model.predict(list(prepared)))

    def read_upload(self, upload: Upload, limit: int) -> list[Any]:
        """Returns the inputs in a file that was sent to the server, of which there may be at most `limit`."""
        raise RegraftError(f"a model for {self.title} takes no files.")

    def decoded_pixels(self, given: Any) -> int:
        """Tells cheaply how large an input that was sent becomes in `prepare`."""
        return 0

    def warm_up(self, model: Model) -> None:
        """Readies a model for serving, so that no request waits for it to be traced or compiled."""
        return None

    def input_reader(self) -> InputReader:
        """Returns what reads its inputs for batch prediction."""
        raise RegraftError(f"A model for {self.title} has no batch prediction. Leave out --out.")

    def exportable(self, folder: str, options: PredictOptions) -> Exportable:
        """Opens a model folder for regraft export."""
        raise RegraftError(f"A model for {self.title} cannot be exported.")

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        """Returns the task's part of the report, as HTML."""
        return ""

    def vertex_metrics(self, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
        from regraft.evaluation.metrics import Metrics

        return self.objective_for(Metrics(**metrics)).vertex_metrics(metrics)
