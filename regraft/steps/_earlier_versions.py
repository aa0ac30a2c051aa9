"""Chooses the versions that a new model is judged against, and scores them on today's test data."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from regraft import progress, storage
from regraft.data import label_map
from regraft.errors import DamagedError, RegraftError
from regraft.evaluation.paired import Candidate
from regraft.model_card import Lineage, ModelCard
from regraft.records.manifest import Manifest
from regraft.registry import Registry, integrity
from regraft.registry.history import History
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named
from regraft.tasks.settings import TaskSettings
from regraft.tasks.unseen import unseen_rows


class CannotJudgeError(RegraftError):
    """A version that the new model must be judged against cannot be scored."""


@dataclass(frozen=True)
class Rivals:
    """The gate's `earlier` and `leads`, and a warning for each damaged version."""

    earlier: list[Candidate] = field(default_factory=list)
    leads: dict[int, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def seen_digests(model: str, records: str, split: str, tested: Sequence[str]) -> set[str]:
    """Returns those of a split's hashes on which a model cannot be judged."""
    return set(tested).difference(tested[row] for row in unseen_rows(model, records, split, by_folds=True))


class EarlierVersions:
    def __init__(
        self,
        registry: Registry,
        records: str,
        split: str,
        tested: Sequence[str],
        cache: FeatureCache,
        new: Candidate,
        results: Mapping[str, str],
        precision: Literal["mixed", "float32"],
    ) -> None:
        """`tested` has the split's hashes, and `results` the checksums of the new model's results."""
        self._registry = registry
        self._records = records
        self._split = split
        self._cache = cache
        self._tested = tested
        self._new = new
        self._results = results
        self._options = TaskSettings(precision=precision)
        self._new_names = Manifest.read(records).reading.label_map
        self._scored: dict[int, Candidate] = {}
        self._reproduced: list[str] = []

    def choose(self, history: History, measure: str) -> Rivals:
        if not (current := history.current) or not self._new.rows:
            return Rivals()
        damaged: dict[int, str] = {}

        def is_sound(number: int) -> bool:
            if number not in damaged:
                try:
                    self._score(history, number)
                except DamagedError as error:
                    damaged[number] = str(error)
            return number not in damaged

        def is_kept(number: int) -> bool:
            return number in history.versions and integrity.has_model(self._registry.folder_of(number))

        chosen = [current.number]
        if not is_sound(current.number):
            sound = (n for n in reversed(history.rollback_stack) if is_kept(n) and is_sound(n))
            if not (stand_in := next(sound, None)):
                raise CannotJudgeError(
                    f"{damaged[current.number]}\nNo earlier one is sound. Restore it from a backup."
                )
            chosen.append(stand_in)
        reference = chosen[-1]
        chosen += history.contenders(measure, lambda n: n != reference and is_kept(n) and is_sound(n))
        # A damaged version still bounds the loss, by how it ranked while it was sound.
        levels = history.levels(measure)
        leads = {}
        for number in (number for number in damaged if number in history.standing):
            if not {number, reference} <= levels.keys():
                raise self._cannot_judge(history, number, damaged[number])
            leads[number] = levels[number] - levels[reference]
        repair = f"For the repair: {self._registry.command('verify')}"
        warnings = [f"Warning: {text} {repair}" for text in (*damaged.values(), *self._reproduced)]
        if reference != current.number:
            warnings.append(
                f"Version {reference} stood in for version {current.number}, which cannot be served."
            )
        unscored = Candidate(current.number, label_map.classes(current.labels, self._new_names), (), None)
        return Rivals([self._scored.get(number, unscored) for number in chosen], leads, warnings)

    def _score(self, history: History, number: int) -> None:
        """Raises DamagedError only if a checksum differs. After any other failure the model may be sound."""
        if number in self._scored:
            return
        version = history.versions[number]
        labels = label_map.classes(version.labels, self._new_names)
        checksums = history.added[number].checksums
        try:
            model = self._registry.sound_model(history, number)
        except DamagedError as error:
            if not checksums:
                raise self._cannot_judge(history, number, error) from None
            if any(checksums.get(name) != checksum for name, checksum in self._results.items()):
                raise
            self._reproduced.append(f"{error} The new model gives its very predictions, so it stood in.")
            self._scored[number] = replace(self._new, number=number)
            return
        try:
            seen = seen_digests(model, self._records, self._split, self._tested)
            rows = None
            if not self._new.labels or set(labels) & set(self._new.labels):
                progress.note(f"Scoring version {number} on the same examples")
                assert self._new.rows
                with tempfile.TemporaryDirectory() as scratch:
                    loaded = task_named(version.task).load(model, self._options)
                    loaded.use_folds()
                    score = loaded.evaluate(self._records, self._split, scratch, self._cache)
                rows = score(range(len(self._new.rows))).rows
        except storage.StorageError:
            raise
        except RegraftError as error:
            raise self._cannot_judge(history, number, error) from None
        self._scored[number] = Candidate(number, labels, seen, rows, self._split_otherwise(model))

    def _split_otherwise(self, model: str) -> bool:
        """Tells whether a model's split differs from today's by no choice of the user's."""
        before = ModelCard.read(model).made_from.settings.get("preprocess", {})
        now = Manifest.read(self._records).settings
        is_alike = all(before.get(name) == now.get(name) for name in ("split", "split_seed"))
        return is_alike and Lineage.of_model(model).sketches is None

    def _cannot_judge(self, history: History, number: int, cause: object) -> CannotJudgeError:
        remedy = f"Restore it from a backup, or remove {self._registry.folder_of(number)}/model."
        if number == history.number:
            remedy = self._registry.remedy_for_current()
        return CannotJudgeError(f"Version {number} cannot be scored: {cause}\n{remedy}")
