"""model.json: what a model folder holds, and what made it."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field

from regraft import storage
from regraft.errors import DamagedError
from regraft.settings.reading import LabelMap, Reading, TrainedOptions
from regraft.spool import Spool, sorted_on_disk
from regraft.storage import fingerprints, long_lists
from regraft.storage.documents import Document, ShippedName, Value
from regraft.storage.long_lists import ListShard, LongList, StoredList

# In a run's output, beside model/: the model that it trained, if that is not its registry's current one.
REFUSED_MODEL = "refused-model"
Group = TypeVar("Group", bound=TrainedOptions)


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
    checkpoint: ShippedName  # empty from scratch
    checkpoint_fingerprint: str
    seed: int
    settings: dict[str, dict[str, Any]]  # by step, with every default filled in
    source_ids: dict[str, int] = {}  # noqa: RUF012  (as in the manifest)
    reading: Reading = Field(default=Reading(), exclude_if=lambda reading: reading == Reading())
    calibrated_on: str = Field(default="", exclude_if=lambda data: not data)  # that data's fingerprint
    code_fingerprint: str = ""
    versions: dict[str, str] = {}  # noqa: RUF012  (pydantic copies it)

    def with_versions(self) -> "Provenance":
        """Returns a copy with the running code's fingerprint and library versions."""
        update = {"code_fingerprint": fingerprints.of_code(), "versions": fingerprints.versions()}
        return self.model_copy(update=update)


class Abstention(Value):
    """A classifier gives no label below `threshold`. The counts are of the examples that set it."""

    label: str = Field(default="", exclude_if=lambda label: not label)  # if it is for one class's answers
    target_precision: float | None  # None if it only keeps out strangers, or follows the F1
    threshold: float
    is_shown: bool  # false in a stored model whose threshold only lies above every mistake
    is_floor: bool = False  # whether an exact test showed the target, or it was only estimated
    examples: int
    answered: int
    mistakes: int


class Decisions(Value):
    """When a classifier gives a label."""

    abstention: Abstention | None = Field(default=None, exclude_if=lambda chosen: not chosen)
    # Where an example may have any number of labels: the probability from which each is given.
    thresholds: list[float] | None = Field(default=None, exclude_if=lambda thresholds: not thresholds)
    # With a target precision: what each of those rests on. With one label, the classes that have their own.
    label_targets: list[Abstention] = Field(default=[], exclude_if=lambda targets: not targets)

    @property
    def rules(self) -> list[Abstention]:
        return [self.abstention, *self.label_targets] if self.abstention else self.label_targets

    @property
    def class_thresholds(self) -> dict[str, float]:
        """Those that take the place of `abstention`'s, for the answers of some classes."""
        return {rule.label: rule.threshold for rule in self.label_targets} if self.abstention else {}

    def abstains(self, label: str, probability: float) -> bool:
        """Takes the likeliest class of a model that gives one."""
        return bool(
            self.abstention and probability < self.class_thresholds.get(label, self.abstention.threshold)
        )


class ModelCard(Decisions, Document):
    FILE: ClassVar[str] = "model.json"
    HOLDS: ClassVar[str] = "a Regraft model"
    LATEST_VERSION: ClassVar[int] = 9

    task: str
    labels: list[str]
    network: dict[str, Any]  # the task's own description, from which it can build the network
    made_from: Provenance
    history: list[Epoch]
    best_epoch: int
    measure: str  # the name of the validation scores in `history`
    trained_on: str = ""  # the devices, if it was fine-tuned
    scoped: bool = Field(default=False, exclude_if=lambda scoped: not scoped)  # whether it has a `Scope`

    @property
    def multi_label(self) -> bool:
        return bool(self.thresholds)

    def reading(self) -> Reading:
        return self.made_from.reading.model_copy(update={"labels": self.labels})

    def reading_with(self, options: Group) -> Group:
        """Returns options that read data as the training data was, wherever the user does not say."""
        return options.model_copy(update={"trained": self.reading()})

    def renamed(self, label_map: LabelMap) -> Self:
        """Returns a copy with today's names for its answers. Two may be one, and a dropped one stays."""
        return self.model_copy(update={"labels": [label_map.get(label) or label for label in self.labels]})

    @classmethod
    def create(cls, **fields: Any) -> Self:
        """Returns a card in the earliest format that holds it, which an earlier Regraft may open."""
        card = cls(**fields)
        return card.model_copy(update={"format_version": card._earliest_format()})

    def _earliest_format(self) -> int:
        if self.scoped or any(rule.label for rule in self.rules):
            return 9
        if self.network.get("kernel", {}).get("lower") or "long_texts" in self.network:
            return 8
        if self.network.keys() & {"ngrams", "flips"}:
            return 7
        if self.network.keys() & {"max_tokens", "text_pair"}:
            return 6
        if self.network.keys() & {"prompt", "sentence_layers"}:
            return 5
        if self.thresholds:
            return 4
        if self.abstention:  # which an earlier one would silently ignore
            return 3
        return 2 if self.network.keys() & {"joined_blocks", "kernel"} else 1


class Lineage(Document):
    """The hashes of the examples that a model and its ancestors were trained or validated on, sorted.

    In version 2, which only a long one has, `shards` holds the first three lists.
    """

    FILE: ClassVar[str] = "trained_on.json"
    HOLDS: ClassVar[str] = "the hashes of a model's examples"
    REMEDY: ClassVar[str] = "Copy the whole model folder again."
    LATEST_VERSION: ClassVar[int] = 2

    examples: LongList[str]
    # Those of them that were only validated on. Release 0.1 did not tell them apart.
    validation: LongList[str] = []  # noqa: RUF012
    # For finding their twins: each one's hash, sketch and label, between spaces. Release 0.2 has none.
    sketches: LongList[str] | None = None
    # Those that only a head on frozen features was fitted on, which so leave no trace in the backbone.
    head_only: list[str] = Field(default=[], exclude_if=lambda digests: not digests)
    shards: dict[str, list[ListShard]] = Field(default={}, exclude_if=lambda shards: not shards)

    @classmethod
    def read(cls, folder: str, name: str = "") -> Self:
        lineage = super().read(folder, name)
        stored = {key: Spool(StoredList(folder, shards, str)) for key, shards in lineage.shards.items()}
        return lineage.model_copy(update=stored)

    def write(self, folder: str) -> None:
        lists = {"examples": self.examples, "validation": self.validation, "sketches": self.sketches or []}
        fields: dict[str, Any]
        if long_lists.is_long(len(self.examples)):
            shards = {key: long_lists.write(folder, "trained_on", items) for key, items in lists.items()}
            fields = {"format_version": 2, "examples": [], "shards": shards}
        else:
            fields = {key: list(items) for key, items in lists.items()}
        storage.write_bytes(
            f"{folder}/{self.FILE}", type(self)(**fields, head_only=self.head_only).to_bytes()
        )

    @classmethod
    def inherited(cls, folder: str) -> Self:
        """Reads that of a backbone or a starting model. Other checkpoints have an empty one."""
        if not (folder and storage.is_file(f"{folder}/{cls.FILE}")):
            return cls(examples=[])
        return cls.read(folder) if ModelCard.is_in(folder) else cls.read(folder).without_head()

    def without_head(self) -> Self:
        """Returns what the backbone alone has seen."""
        if not (dropped := set(self.head_only)):
            return self
        examples = Spool(digest for digest in self.examples if digest not in dropped)
        sketches = Spool(line for line in self.sketches or () if line.partition(" ")[0] not in dropped)
        return type(self)(examples=examples, validation=self.validation, sketches=sketches)

    def sketched(self) -> Iterator[tuple[str, str, str]]:
        """Yields each hash that has a sketch, its label and that sketch."""
        lines = (line.split(" ", 2) for line in self.sketches or ())
        return ((digest, label, sketch) for digest, sketch, label in lines)

    @classmethod
    def of_model(cls, folder: str) -> Self:
        """Reads a model folder's. Raises DamagedError if Regraft trained the model and the file is gone."""
        if ModelCard.read(folder).history and not storage.is_file(f"{folder}/{cls.FILE}"):
            raise DamagedError(
                f"The model has no {cls.FILE}, so a score could count what it was trained on.\n"
                "Copy the whole model folder again. If all your data is new to the model, write that file "
                'as {"format_version": 1, "examples": []}'
            )
        return cls.inherited(folder)

    def trained(self) -> Iterator[str]:
        """Yields the hashes of the examples that were trained on, and not only validated on."""
        marked = heapq.merge(self.examples, self.validation)
        return (digest for digest, same in itertools.groupby(marked) if len(list(same)) == 1)

    def add(
        self, train: Iterable[str], validation: Iterable[str], sketched: Iterable[tuple[str, str, str]] = ()
    ) -> Self:
        """Returns a lineage with more hashes. `sketched` is as that method yields."""
        trained = ((digest, False) for digest in itertools.chain(self.trained(), train))
        validated = ((digest, True) for digest in itertools.chain(self.validation, validation))
        examples = Spool[str]()
        only_validated = Spool[str]()
        uses = sorted_on_disk(itertools.chain(trained, validated))
        for digest, same in itertools.groupby(uses, lambda use: use[0]):
            examples.append(digest)
            if next(same)[1]:
                only_validated.append(digest)
        added = (f"{digest} {sketch} {label}" for digest, label, sketch in sketched)
        lines = sorted_on_disk(itertools.chain(self.sketches or (), added))
        sketches = Spool(line for line, _ in itertools.groupby(lines))
        return type(self)(examples=examples, validation=only_validated, sketches=sketches)
