"""What a task gives the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from regraft.model_card import Provenance, Score
from regraft.settings import LoopOptions
from regraft.storage.documents import Value

# NumPy arrays that share their first dimension.
Batch = dict[str, Any]


class Recipe(Value):
    """The hyperparameters, with every default resolved. A task adds its own."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    patience: int
    seed: int
    accumulation_steps: int = 1
    warmup_proportion: float = 0.1

    @classmethod
    def from_options(cls, options: LoopOptions, **defaults: Any) -> Self:
        """Merges the user's settings over the task's defaults. The caller has resolved `batch_size`."""
        overrides = options.model_dump(include=set(Recipe.model_fields) - {"batch_size"}, exclude_none=True)
        return cls(**defaults | overrides)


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
    worker: int = 0  # only the chief, 0, validates and writes
    workers: int = 1

    def replica_indices(self, recipe: Recipe) -> list[range]:
        """Returns the batch indices that each replica takes. The last may run past the batch's end."""
        replicas = self.strategy.num_replicas_in_sync
        parts = recipe.accumulation_steps
        size = -(-recipe.batch_size // (replicas * parts)) * parts
        return [range(replica * size, (replica + 1) * size) for replica in range(replicas)]

    def worker_slots(self, recipe: Recipe) -> range:
        """Returns the batch indices that this worker's replicas take."""
        slots = self.replica_indices(recipe)
        size = len(slots) // self.workers
        replicas = slots[self.worker * size :][:size]
        return range(replicas[0].start, replicas[-1].stop)

    def worker_rows(self, recipe: Recipe, count: int) -> list[int]:
        """Returns the rows that this worker uses of a batch of `count`. A job need not prepare others."""
        return sorted({slot % count for slot in self.worker_slots(recipe)})


class Job(ABC):
    """One network being trained on one set of records.

    Attributes:
        examples: The number of training records.
        recipe: The hyperparameters.
        made_from: What the model's card says of its origin.
        measure: The name of the validation metric, which is `Score.value`.
        validate_first: Whether the starting weights may be kept as the best, as with a fitted head.
        scored_examples: How many examples `validate` scores, if among epochs within a standard error of the
            best, the lowest loss is to decide. With 0, it decides only ties.
        xla: Whether to compile the gradients with XLA.
        xla_update: Whether to compile the optimizer's update too, where there is one replica. That pays on a
            CPU if the network is large and its batches are small.
        variable_length: The arrays of a batch whose second dimension differs from batch to batch.
        usual_length: If set, a batch that is longer than this is taken in parts, to need no more memory.
        trainable: The variables that the optimizer updates.
        state: Every variable that training changes, BatchNorm statistics included.
    """

    examples: int
    recipe: Recipe
    made_from: Provenance
    measure: str
    trainable: Sequence[Any]
    state: Sequence[Any]
    validate_first = False
    scored_examples = 0
    xla = False
    xla_update = False
    variable_length: Sequence[str] = ()
    usual_length = 0

    @abstractmethod
    def optimizer(self, steps: int) -> Any:
        """Returns an optimizer from `adamw`, with its schedule for so many steps."""

    @abstractmethod
    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        """Yields an epoch's batches after the first `skip`. The same arguments give the same batches."""

    @abstractmethod
    def losses(self, batch: Batch) -> Any:
        """Returns the loss of each example, as a tensor."""

    @abstractmethod
    def validate(self) -> Score:
        """Scores the network as it stands on the validation split."""

    @abstractmethod
    def export(self, folder: str) -> tuple[list[str], dict[str, Any]]:
        """Writes the network as it stands. Returns the card's `labels` and `network`."""

    def can_gain(self, records: str, start: Start) -> bool:
        """Tells, before any training, whether that can give a better model than the start."""
        return True

    def keep(self, epoch: int) -> int:
        """Takes the best epoch, whose weights the network has. Returns it, or 0 if it restores the start."""
        return epoch

    def card_fields(self) -> dict[str, Any]:
        """Returns any further fields of the card, such as when the model abstains."""
        return {}
