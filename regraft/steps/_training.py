"""Trains one job with its state kept for resuming, and writes its model folder."""

import collections
import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from regraft import progress, storage
from regraft.classification import timing
from regraft.classification.head_candidates import FROZEN
from regraft.classification.job import ClassifierJob
from regraft.classification.judging import HELD_OUT
from regraft.classification.precision_target import Targets
from regraft.clock import Clock
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import TEST, TRAIN, VALIDATION
from regraft.evaluation import scope
from regraft.evaluation.leaderboard import Candidate, Leaderboard
from regraft.evaluation.reference import Observable, Reference, reference_size
from regraft.evaluation.worth_labelling import MAX_CANDIDATES
from regraft.model_card import Lineage, ModelCard
from regraft.records.manifest import NONE_TEST, NONE_VALIDATION, UNLABELLED_SPLIT, Manifest
from regraft.storage import fingerprints, outputs
from regraft.tasks import task_named
from regraft.tasks.settings import TaskSettings
from regraft.training import resume
from regraft.training.devices import describe, from_chief
from regraft.training.loop import TrialRun, train
from regraft.training.pacing import Budget
from regraft.training.protocol import Devices, Start

# Building and tracing a network takes about so many times as long as building it.
_TRACING = 1.5
_MARGIN = 1.15


@dataclass(frozen=True)
class Setup:
    """What the fine_tune step is given, besides where to start. `is_gated` says that promote follows."""

    records: str
    options: TaskSettings
    work: str
    devices: Devices
    clock: Clock
    is_gated: bool = False

    @property
    def local_work(self) -> str:
        """Caches, logs and locks need a disk. A machine other than the first keeps its own apart."""
        return outputs.local_dir(self.work) + (
            f"/worker-{self.devices.worker}" if self.devices.worker else ""
        )

    def examples_after_training(self, manifest: Manifest) -> int:
        """Counts those that go through the network for its reference and its score, and a gate's."""
        sizes = collections.Counter({name: split.examples for name, split in manifest.splits.items()})
        size = scope.sample_size if Targets.of(self.options, manifest) else reference_size
        reference = min(sizes[TRAIN], size(len(manifest.labels))) + sizes[NONE_VALIDATION]
        reference += min(sizes[UNLABELLED_SPLIT], MAX_CANDIDATES) + min(
            sizes[TRAIN], sizes[UNLABELLED_SPLIT], MAX_CANDIDATES
        )
        return reference + (sizes[TEST] + sizes[NONE_TEST]) * (
            1 + 2 * self.is_gated + 2 * self.options.has_limits
        )


def copy_model(source: str, folder: str) -> None:
    """Copies a model folder, but for its card and what only a search needs."""
    for entry in storage.walk(source):
        if entry.name not in (HELD_OUT, ModelCard.FILE, Leaderboard.FILE) and not entry.name.startswith("."):
            storage.copy(f"{source}/{entry.name}", f"{folder}/{entry.name}")


class Training:
    def __init__(self, setup: Setup, start: Start, began: float = 0) -> None:
        """`began` is when the work on this candidate did, if that was earlier."""
        self._setup = setup
        self._start = start
        self._manifest = manifest = Manifest.read(setup.records)
        building = time.monotonic()
        self._began = began or building
        self.job = job = task_named(manifest.task).job(
            setup.records, start, setup.options, setup.devices, setup.local_work
        )
        self._build_seconds = time.monotonic() - building
        recipe = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in job.recipe)
        progress.note(f"{describe(setup.devices)}; {recipe}")
        self._is_of_use = job.can_gain(setup.records, start)
        # The starting weights go in by value: a rerun of the earlier steps gives them a new path.
        self._key = fingerprints.of_values(
            fingerprints.of_bytes(manifest.to_bytes()),
            fingerprints.of_weights(job.state),
            job.made_from.model_dump(),
            setup.devices.precision,
            job.measure,
            setup.options.search,
            setup.options.time_limit,
        )[:16]
        self.position = resume.Position()

    @contextlib.contextmanager
    def fitted(self, trial: TrialRun | None = None, reserved: float = 0) -> Iterator[None]:
        """Trains, leaving `reserved` seconds besides those for finishing. The state is kept to the end."""
        setup = self._setup
        state = f"{setup.work}/resume/{self._key}"
        logs = f"{setup.local_work}/tensorboard/{self._key}"
        os.makedirs(lock_folder := f"{setup.local_work}/resume/{self._key}", exist_ok=True)
        with storage.locked(f"{lock_folder}/lock", f"The training state {state}"):
            if self._is_of_use:
                self.position = train(
                    self.job, setup.devices, state, logs, budget=self._budget(reserved), trial=trial
                )
            else:
                self.position = resume.Position(history=ModelCard.read(self._start.folder).history[:1])
            yield
            is_copied = self._is_of_use and storage.is_remote(setup.work) and not setup.devices.worker
            with resume.warning_if_storage_fails(f"TensorBoard's logs were not copied to {setup.work}"):
                for entry in storage.walk(logs) if is_copied else ():
                    storage.copy(f"{logs}/{entry.name}", f"{setup.work}/tensorboard/{self._key}/{entry.name}")
            # A machine that left early would look to the others like one that had failed.
            from_chief(setup.devices, [0.0])
            # Last, so that a job that loses a worker even now is not trained all over again.
            if not setup.devices.worker:
                resume.discard(state)

    def _budget(self, reserved: float) -> Budget:
        setup = self._setup
        validated = self._manifest.split(VALIDATION).examples
        examples = setup.examples_after_training(self._manifest)
        # Validation may read cached activations, and so be quicker than the whole network is.
        frozen = Leaderboard.beside(self._start.folder).candidates
        least = max((one.latency_ms for one in frozen[-1:]), default=0) / 1000
        fixed = reserved + timing.to_finish(_TRACING * self._build_seconds, setup.is_gated)
        return Budget(
            setup.clock,
            validated / self._manifest.split(TRAIN).examples,
            lambda validation: fixed + _MARGIN * examples * max(validation / validated, least),
        )

    def candidate(self, name: str, epoch: int) -> Candidate:
        """Describes an epoch of a classifier, whose network costs what the start's did."""
        like = Leaderboard.beside(self._start.folder).candidates[-1:]
        validated = self._manifest.split(VALIDATION).examples
        weights = sum(variable.numpy().nbytes for variable in self.job.state)
        return Candidate(
            candidate=like[0].candidate.partition(FROZEN)[0] + f", {name}" if like else name,
            score=next(one.validation.value for one in self.position.history if one.epoch == epoch),
            scored_on=f"{validated:,} validation examples",
            seconds=time.monotonic() - self._began,
            size_mb=like[0].size_mb if like else weights / 1e6,
            latency_ms=like[0].latency_ms if like else 1000 * self.position.validation_seconds / validated,
        )

    def _finished_start(self) -> ModelCard | None:
        """Returns the card of a starting classifier that was made for these records and settings."""
        job = self.job
        if not (isinstance(job, ClassifierJob) and os.path.isdir(f"{self._start.folder}/saved_model")):
            return None
        card = ModelCard.read(self._start.folder)
        found = card.made_from.data_fingerprint, card.measure, card.rules
        return card if found == (self._manifest.fingerprint, job.measure, job.rules) else None

    def export(self, folder: str, best: int) -> ModelCard:
        """Writes the network as it stands, which is that of the epoch `best`."""
        job = self.job
        if not best and (start := self._finished_start()):
            copy_model(self._start.folder, folder)
            update = {"history": self.position.history, "made_from": job.made_from}
            (card := ModelCard.create(**dict(start) | update)).write(folder)
            return card
        ExampleIndex.read(self._setup.records).lineage_after(Lineage.inherited(self._start.folder)).write(
            folder
        )
        labels, network = job.export(folder)
        if isinstance(job, Observable):
            Reference.write(job.observe(), folder)
        card = ModelCard.create(
            task=self._manifest.task,
            labels=labels,
            network=network,
            made_from=job.made_from,
            history=self.position.history,
            best_epoch=best,
            measure=job.measure,
            trained_on=describe(self._setup.devices),
            **job.card_fields(),
        )
        card.write(folder)
        return card
