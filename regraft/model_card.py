"""model.json: what a model folder holds, and what made it."""

from collections.abc import Iterable
from typing import Any, ClassVar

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

    task: str
    labels: list[str]
    network: dict[str, Any]  # the task's own description, from which it can build the network
    made_from: Provenance
    history: list[Epoch]
    best_epoch: int
    measure: str  # the name of the validation scores in `history`
    trained_on: str = ""  # the devices, if it was fine-tuned


class Lineage(Document):
    FILE: ClassVar[str] = "trained_on.json"
    HOLDS: ClassVar[str] = "the hashes of a model's examples"

    examples: list[str]


def trained_on(folder: str) -> set[str]:
    """Returns the hashes of the training examples of a model or its backbone. Empty for other checkpoints."""
    return set(Lineage.read(folder).examples) if folder and Lineage.is_in(folder) else set()


def write_lineage(folder: str, digests: Iterable[str], ancestor: str) -> None:
    """Records a model's training examples, together with those of the model in the folder `ancestor`."""
    Lineage(examples=sorted(trained_on(ancestor).union(digests))).write(folder)
