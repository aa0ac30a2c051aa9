"""What a task gives the shared steps, so that they need not know images from text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from regraft.checkpoints.strip import Inspection
from regraft.data.accounting import Account
from regraft.data.listing import Listing
from regraft.evaluation.metrics import Evaluation
from regraft.model_card import ModelCard
from regraft.records.manifest import Manifest
from regraft.settings import (
    CheckpointOptions,
    Mode,
    PredictOptions,
    PreprocessOptions,
    SourceOptions,
    TrainingOptions,
    WindowOptions,
)
from regraft.storage.feature_cache import FeatureCache
from regraft.training.protocol import Devices, Job, Start


@dataclass(frozen=True)
class Fit:
    """A model that suits the settings."""

    about: str  # completes the model's name
    image_size: int = 0


class Model(Protocol):
    card: ModelCard

    def predict(self, inputs: Any) -> Sequence[Any]: ...


class Task(Protocol):
    """A task is the module `regraft.tasks.<name>.task`."""

    # Scopes of a head that already does this task, and so is not stripped.
    OWN_HEAD: str
    PREPROCESS_NEEDS_BACKBONE: bool

    def recognises(self, path: str) -> bool: ...

    def list_data(
        self, data: str, validation_data: str, test_data: str, options: SourceOptions
    ) -> Listing: ...

    def check_data(self, listing: Listing) -> None:
        """Refuses data that is plainly unfit for training."""

    def account_for(self, listing: Listing, scratch: str, options: PreprocessOptions) -> Account:
        """Reads every row and decides its fate, as `preprocess` would."""

    def check_account(self, account: Account, options: PreprocessOptions) -> None:
        """Refuses splits that could not give a model and an honest score."""

    def check_model(
        self, backbone: str, name: str, mode: Mode, options: TrainingOptions, windowing: WindowOptions
    ) -> Fit:
        """Refuses a model unsuited to the options. No backbone: from scratch."""

    def preprocess(
        self,
        listing: Listing,
        out: str,
        options: PreprocessOptions,
        for_training: bool,
        lists: str = "",
        backbone: str = "",
    ) -> Manifest:
        """If too many rows are rejected, they are listed in `lists`, or else in `out`."""

    def training(
        self, records: str, start: Start, options: TrainingOptions, devices: Devices, work: str
    ) -> Job: ...

    def import_model(self, inspection: Inspection, typed: str, options: CheckpointOptions) -> str:
        """A model folder for a checkpoint that was trained elsewhere, or "" if it is not for this task."""

    def load(self, folder: str, options: PredictOptions) -> Model: ...

    def read_inputs(self, typed: Sequence[Any]) -> list[Any]:
        """What a model's `predict` takes, from what the command line names."""

    def read_instance(self, instance: Any, index: int) -> Any:
        """The same, from a request's JSON. It must never name a file to be read."""

    def describe_prediction(self, given: Any, prediction: Any) -> dict[str, Any]:
        """What went in, the answer and how sure it is, by the names that users see."""

    def evaluate(
        self, model: str, records: str, split: str, out: str, options: PredictOptions, cache: FeatureCache
    ) -> Evaluation:
        """Scores a split, and writes each example's prediction into `out`."""

    def report_section(self, evaluation: str, records: str, findings: str) -> str:
        """The task's part of the report, as HTML."""
