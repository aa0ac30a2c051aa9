"""What a task gives the training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from regraft.model_card import Provenance, Score
from regraft.settings import TrainingOptions
from regraft.storage.documents import Value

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
