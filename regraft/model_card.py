"""model.json: what a model folder holds, and what made it."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from regraft import storage
from regraft.storage import fingerprints
from regraft.storage.documents import Document, Value


class Score(Value):
    """A result on validation data. `value` is the task's own measure, where higher is better."""

    value: float
    loss: float

    def beats(self, other: "Score") -> bool:
        """Returns whether this has the higher value or, on a tie, the lower loss."""
        return (self.value, -self.loss) > (other.value, -other.loss)


class Epoch(Value):
    """Epoch 0 is the model that training started from."""

    epoch: int
    steps: int
    train_loss: float | None
    validation: Score


class Provenance(Value):
    """The data, checkpoint, settings and code that made a model."""

    data_fingerprint: str
    checkpoint: str  # empty from scratch
    checkpoint_fingerprint: str
    seed: int
    settings: dict[str, dict[str, Any]]  # by step, with every default filled in
    source_ids: dict[str, int] = {}  # noqa: RUF012  (as in the manifest)
    code_fingerprint: str = ""
    versions: dict[str, str] = {}  # noqa: RUF012  (pydantic copies it)

    def with_versions(self) -> "Provenance":
        """Returns a copy with the running code's fingerprint and library versions."""
        update = {"code_fingerprint": fingerprints.of_code(), "versions": fingerprints.versions()}
        return self.model_copy(update=update)


class ModelCard(Document):
    FILE: ClassVar[str] = "model.json"
    HOLDS: ClassVar[str] = "a Regraft model"
    LATEST_VERSION: ClassVar[int] = 2

    task: str
    labels: list[str]
    network: dict[str, Any]  # the task's own description, from which it can build the network
    made_from: Provenance
    history: list[Epoch]
    best_epoch: int
    measure: str  # the name of the validation scores in `history`
    trained_on: str = ""  # the devices, if it was fine-tuned

    @staticmethod
    def version_for(network: dict[str, Any]) -> int:
        """Returns the earliest format that holds a network, so that an earlier Regraft opens what it can."""
        return 2 if network.keys() & {"joined_blocks", "kernel"} else 1


class Lineage(Document):
    """The hashes of the examples that a model and its ancestors were trained or validated on."""

    FILE: ClassVar[str] = "trained_on.json"
    HOLDS: ClassVar[str] = "the hashes of a model's examples"
    REMEDY: ClassVar[str] = "Copy the whole model folder again."

    examples: list[str]
    # Those of them that were only validated on. Release 0.1 did not tell them apart.
    validation: list[str] = []  # noqa: RUF012

    @classmethod
    def inherited(cls, folder: str) -> Self:
        """Reads that of a backbone or a starting model. Other checkpoints have an empty one."""
        return cls.read(folder) if folder and storage.is_file(f"{folder}/{cls.FILE}") else cls(examples=[])

    @classmethod
    def of_model(cls, folder: str) -> Self:
        """Reads a model folder's. Raises DamagedError if Regraft trained the model and the file is gone."""
        return cls.read(folder) if ModelCard.read(folder).history else cls.inherited(folder)

    def trained(self) -> set[str]:
        return set(self.examples).difference(self.validation)

    def add(self, train: Iterable[str], validation: Iterable[str]) -> Self:
        trained = self.trained().union(train)
        examples = trained.union(self.validation, validation)
        return type(self)(examples=sorted(examples), validation=sorted(examples - trained))
