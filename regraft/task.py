"""What a task gives the shared steps, so that they need not know images from text."""

import importlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from regraft import registry, storage
from regraft.checkpoints import strip
from regraft.checkpoints.strip import Inspection
from regraft.documents import Document, Value
from regraft.errors import RegraftError
from regraft.feature_cache import FeatureCache
from regraft.listing import Listing
from regraft.model_card import ModelCard, Provenance, Score
from regraft.records.accounting import Account
from regraft.records.manifest import Manifest
from regraft.settings import (
    CheckpointOptions,
    IngestOptions,
    Mode,
    PredictOptions,
    PreprocessOptions,
    SourceOptions,
    TrainingOptions,
    WindowOptions,
)
from regraft.storage.cache import local_folder

# In the order in which they are offered a file. Images take whatever is left.
TASKS = ("qa", "images")

# NumPy arrays that share their first dimension.
Batch = dict[str, Any]


class Recipe(Value):
    """Training settings with every default decided. A task adds its own."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    patience: int
    seed: int
    accumulation_steps: int = 1
    warmup_proportion: float = 0.1

    @classmethod
    def chosen(cls, options: TrainingOptions, **defaults: Any) -> Self:
        """The user's settings, and the task's where the user gave none. `batch_size` is taken as decided."""
        given = options.model_dump(include=set(Recipe.model_fields) - {"batch_size"}, exclude_none=True)
        return cls(**defaults | given)


@dataclass(frozen=True)
class Fit:
    """A model that suits the settings."""

    about: str  # completes the model's name
    image_size: int = 0


@dataclass(frozen=True)
class Start:
    """Where training begins: a model or backbone folder, or else the name of an untrained architecture."""

    folder: str = ""
    architecture: str = ""


@dataclass(frozen=True)
class Devices:
    strategy: Any  # a tf.distribute.Strategy
    gpu: bool
    precision: str  # a Keras dtype policy
    worker: int = 0  # this machine's number. The first alone validates and writes.
    workers: int = 1

    def slots(self, recipe: "Recipe") -> list[range]:
        """The places in a batch that each replica takes. The last may run past the batch's end."""
        replicas, parts = self.strategy.num_replicas_in_sync, recipe.accumulation_steps
        each = -(-recipe.batch_size // (replicas * parts)) * parts
        return [range(replica * each, (replica + 1) * each) for replica in range(replicas)]

    def own_rows(self, recipe: "Recipe", count: int) -> list[int]:
        """Those of a batch of `count` that this machine uses. A job need not prepare the others."""
        slots = self.slots(recipe)
        each = len(slots) // self.workers
        return sorted({slot % count for part in slots[self.worker * each :][:each] for slot in part})


class Job(Protocol):
    """One network being trained on one set of records."""

    examples: int
    measure: str  # the name of Score.value
    # Whether the network is worth keeping before its first step, as one with a fitted head is.
    starts_useful: bool
    xla: bool
    # The arrays of a batch whose second dimension differs from batch to batch.
    varying: Sequence[str]
    trainable: Sequence[Any]
    # Every variable that training changes, BatchNorm statistics included.
    state: Sequence[Any]

    @property
    def recipe(self) -> Recipe: ...

    @property
    def made_from(self) -> Provenance: ...

    def optimizer(self, steps: int) -> Any: ...

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        """An epoch's batches after the first `skip`. The same arguments give the same batches."""

    def losses(self, batch: Batch) -> Any:
        """The loss of each example, as a tensor."""

    def validate(self) -> Score: ...

    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        """Writes the network as it stands. Returns the card's `labels` and `network`."""


class Model(Protocol):
    card: ModelCard

    def predict(self, inputs: Any) -> Sequence[Any]: ...


@dataclass(frozen=True)
class Confusion:
    labels: list[str]
    counts: list[list[int]]  # a row per true label


class Marks(Document):
    """How a model did on each example, in the order of the records."""

    FILE: ClassVar[str] = "marks.json"
    HOLDS: ClassVar[str] = "an evaluation"

    measure: str
    baseline: str  # what a model that knows nothing would do, in words
    points: list[float]  # from 0 to 100
    baseline_points: list[float]
    confidence: list[float]


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    summary: str
    confusion: Confusion | None = None
    marks: Marks | None = None
    warning: str = ""

    def headline(self) -> dict[str, float]:
        """The finite single numbers, which are all that kfp's Metrics can carry."""
        numbers = {name: value for name, value in self.metrics.items() if isinstance(value, int | float)}
        return {name: float(value) for name, value in numbers.items() if math.isfinite(value)}

    def small_confusion(self) -> Confusion | None:
        """The matrix, if it fits in kfp's metadata. metrics.json holds it in any case."""
        return self.confusion if self.confusion and len(self.confusion.labels) <= 50 else None


class Task(Protocol):
    """A task is the module `regraft.<name>.task`."""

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

    def adopt(self, inspection: Inspection, typed: str, options: CheckpointOptions) -> str:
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


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise RegraftError(f'There is no task "{name}". This version of Regraft has: {", ".join(TASKS)}.')
    return importlib.import_module(f"regraft.{name}.task")


def name_of_task(data: str) -> str:
    path = storage.resolve(data)
    return next(name for name in TASKS if task_named(name).recognises(path))


def list_data(task: str, data: str, options: IngestOptions) -> Listing:
    return task_named(task).list_data(data, options.validation_data or "", options.test_data or "", options)


def model_folder(path: str | os.PathLike[str], options: PredictOptions) -> str:
    """A local model folder: from one anywhere, a run's output, a registry or a trained checkpoint."""
    typed = registry.current_model(os.fspath(path)) or os.fspath(path)
    folder = "" if typed.startswith("hf://") else storage.resolve(typed)
    for candidate in (f"{folder}/model", folder):
        if folder and ModelCard.is_in(candidate):
            return local_folder(candidate)
    stripping = options.only(CheckpointOptions)
    tasks = [task_named(name) for name in TASKS]
    inspection = strip.inspect(typed, stripping, spare=",".join(task.OWN_HEAD for task in tasks))
    if adopted := next(filter(None, (task.adopt(inspection, typed, stripping) for task in tasks)), ""):
        return adopted
    raise RegraftError(
        f"{typed} does not hold a Regraft model: it has no {ModelCard.FILE}.\n"
        f"Train one from it: regraft run DATA --model {typed}"
    )


def load(path: str | os.PathLike[str], **options: Any) -> Model:
    """Opens a model folder, a run's output, a registry's current model, or a checkpoint that answers."""
    chosen = PredictOptions(**options)
    folder = model_folder(path, chosen)
    return task_named(ModelCard.read(folder).task).load(folder, chosen)
