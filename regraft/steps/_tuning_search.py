"""The dear end of a classifier's ladder: fine-tuning, and then a new head on the tuned features.

It starts with the frozen model that fit_classifier finished, and holds that until another is clearly better.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from regraft import storage
from regraft.checkpoints.strip import strip_head
from regraft.classification import precision_target, small_data, timing
from regraft.classification.extraction import Extraction
from regraft.classification.features import Features
from regraft.classification.fitting import InnerOptions
from regraft.classification.head_candidates import FROZEN
from regraft.classification.job import ClassifierJob
from regraft.classification.judging import CLEAR_IN_MEASURE, HeldOut, Judge
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import VALIDATION
from regraft.errors import RegraftError, describe
from regraft.evaluation.leaderboard import Candidate, Leaderboard
from regraft.model_card import Epoch, ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.steps._training import Setup, Training, copy_model
from regraft.storage.feature_cache import FeatureCache
from regraft.tasks import task_named
from regraft.training.devices import from_chief
from regraft.training.loop import Trial
from regraft.training.protocol import Start

_TUNING = "fine-tuning"
_REFITTING = "a new head on the tuned features"
# Mending a quarter of fewer mistakes than this could not be told from luck.
_FEWEST_MISTAKES = 20
# Training seldom makes up for a start that is wrong so many times as often as the model that is held.
_HOPELESS = 1.5
_TRIAL_SHARE = 0.15
# Without a limit, the whole search takes about what the recipe would with the backbone that was given.
_RECIPE_SHARE = 0.9
# The most of the time that is kept back for a new head.
_REFIT_SHARE = 0.25
# With time to pass fewer examples than this through the network, training would only have begun.
_FEWEST_PASSES = 2000


class TuningSearch:
    """After `run`, its attributes describe the winner.

    Attributes:
        is_tuned: Whether it is another than the start.
        board: Every candidate.
        history: That of any training.
        settings: Likewise, by step.
    """

    def __init__(self, setup: Setup, start: str, features: str, backbone: str, scratch: str) -> None:
        self._setup = setup
        self._features = features
        self._backbone = backbone
        self._scratch = scratch
        self._manifest = manifest = Manifest.read(setup.records)
        self._task = task_named(manifest.task)
        self._extracted = timing.Extracted.beside(features)
        self._card = ModelCard.read(start)
        self._held, targets = HeldOut.read(start)
        keys = ExampleIndex.read(setup.records).group_keys(VALIDATION) or itertools.count()
        groups = np.unique(list(itertools.islice(keys, len(targets))), return_inverse=True)[1]
        objective = objective_for(manifest)
        self._judge = Judge(objective, objective.measure_for(self._card), targets, groups)
        options = setup.options
        self._held_rules = precision_target.shown_by(self._card, manifest)
        # Where the start cannot show the target precision, it is no model to fall back on.
        self._is_required = options.target_precision not in (
            None,
            *(one.target_precision for one in self._held_rules),
        )
        self._is_asked = self._is_required or options.names_recipe() or not options.searches("mode")
        self._is_training = False
        self._folder = start
        self.is_tuned = False
        self.board = Leaderboard.beside(start)
        self.history = list[Epoch]()
        self.settings = dict[str, dict]()

    @contextlib.contextmanager
    def run(self) -> Iterator[None]:
        """Keeps the training state until the caller has stored the winner."""
        with contextlib.ExitStack() as stack:
            with self._trying(_TUNING):
                if reason := self._why_not():
                    self.board = self.board.passing_over(_TUNING, reason)
                elif tuned := self._tune(stack):
                    with self._trying(_REFITTING):
                        self._refit(tuned)
            yield

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RegraftError, MemoryError) as error:
            # Other workers would wait for this one, and a store may be back for a rerun, which then resumes.
            is_awaited = self._is_training and self._setup.devices.workers > 1
            if self._is_required or is_awaited or isinstance(error, storage.StorageError):
                raise
            self.board = self.board.passing_over(name, describe(error).splitlines()[0].rstrip("."))

    def _seconds_for(self, examples: int) -> float:
        return examples * self._extracted.cost.latency_ms / 1000

    def _to_cross_validate(self) -> float:
        return timing.to_cross_validate(self._manifest, self._extracted.build_seconds)

    def _spare(self) -> float:
        """Returns the time for training, which is the same on every worker."""
        setup = self._setup
        # Building the start and the job, and compiling its step, take as long again as finishing.
        fixed = 2 * timing.to_finish(self._extracted.build_seconds, setup.is_gated)
        examples = setup.examples_after_training(self._manifest) + 2 * len(self._held)
        spare = setup.clock.left() - fixed - self._to_cross_validate() - self._seconds_for(examples)
        return from_chief(setup.devices, [spare])[0] if setup.clock.is_limited else spare

    def _why_not(self) -> str:
        if self._is_required:
            return ""
        mistakes = self._judge.mistakes(self._held)
        if Features.read(self._features).ngrams_only or self._spare() < self._seconds_for(_FEWEST_PASSES):
            return "there is no time for it"
        if not self._is_asked and mistakes < (3 if self._setup.clock.is_limited else _FEWEST_MISTAKES):
            return (
                f"the frozen model gets only {mistakes} of {len(self._held):,} validation examples wrong, "
                "so no gain could be shown"
            )
        return ""

    def _tune(self, stack: contextlib.ExitStack) -> str:
        """Returns the folder of a tuned model that is worth a new head, if there is one."""
        setup = self._setup
        options = setup.options
        began = time.monotonic()
        linear = f"{self._scratch}/linear"
        spare = self._spare()
        update = {"classifier": "logistic", "search": "none"}
        fitted = options.only(InnerOptions).model_copy(update=update).within(spare / 4)
        self._task.features.fit_classifier(self._features, self._backbone, linear, fitted, False)
        errors = [1 - self._judge.score(logits) for logits in (HeldOut.read(linear).logits, self._held)]
        may_give_up = not (setup.clock.is_limited or self._is_asked)
        if may_give_up and errors[0] > _HOPELESS * errors[1]:
            why = (
                f"it would start from {1 - errors[0]:.4f}, too far below the {1 - errors[1]:.4f} that is held"
            )
            self.board = self.board.passing_over(_TUNING, why)
            return ""
        refitting = self._refit_seconds()
        training = Training(setup, Start(linear), began)
        most = min(_RECIPE_SHARE / self._extracted.relative_work, 1)
        trial = Trial(_TRIAL_SHARE, self._is_promising, most) if may_give_up else None
        self._is_training = True
        stack.enter_context(training.fitted(trial, refitting + self._to_cross_validate()))
        self._is_training = False
        position = training.position
        self.history = position.history
        self.settings = training.job.made_from.settings
        if setup.devices.worker or (len(position.history) < 2 and not self._is_required):
            return ""
        job = training.job
        assert isinstance(job, ClassifierJob)
        was_trial = trial and position.steps <= math.ceil(trial.share * position.planned)
        name = "fine-tuned briefly" if was_trial else "fine-tuned"
        best = job.keep(position.best_epoch or 0)
        if not (best or self._is_required):
            last = training.candidate(name, position.history[-1].epoch)
            self.board = self.board.plus([last.model_copy(update={"outcome": "no better than its start"})])
            return ""
        tuned = f"{self._scratch}/tuned"
        # With a target, it must also answer as often.
        answers = precision_target.coverage(job.rules) >= precision_target.coverage(self._held_rules)
        if self._manifest.cross_validated:
            # It would cost the model the held-out examples, which a head learns from too.
            answers = small_data.beats_the_head(
                [self._card.history[0], position.history[best]], best, len(self._held)
            )
        logits = job.held_out().logits
        candidate = self._judged(training.candidate(name, best), logits, answers)
        is_refitted = bool(refitting) and not was_trial
        card = None
        if candidate.chosen or is_refitted:
            storage.make_private(tuned)
            card = training.export(tuned, best)
        self._add(candidate, logits, tuned, card)
        return tuned if is_refitted else ""

    def _is_promising(self, history: Sequence[Epoch]) -> bool:
        start, *_, last = (epoch.validation.value for epoch in history)
        held = self._judge.score(self._held)
        # The standard error of a paired gain, where the two differ on about half as many as one gets wrong.
        error = ((1 - held) / 2 / len(self._held)) ** 0.5
        # The rest is expected to gain as much again as the trial surely did.
        return last + (last - start - error) > held + CLEAR_IN_MEASURE * error

    def _judged(self, candidate: Candidate, logits: np.ndarray, may_win: bool = True) -> Candidate:
        gain = self._judge.gain(logits, self._held)
        return candidate.model_copy(
            update={"outcome": gain.describe(), "chosen": self._is_required or (gain.is_clear and may_win)}
        )

    def _add(self, candidate: Candidate, logits: np.ndarray, folder: str, card: ModelCard | None) -> None:
        self.board = self.board.plus([candidate])
        if candidate.chosen and card:
            self._held = logits
            self._card = card
            self._folder = folder
            self.is_tuned = True

    def _refit_seconds(self) -> float:
        """Returns the time that a new head would take, or 0 if there is to be none."""
        setup = self._setup
        is_auto = self._card.made_from.settings["fit_classifier"]["classifier"] == "auto"
        # A head on features that were trained on its examples could not show a target by its folds.
        if (
            not is_auto
            or setup.options.target_precision
            or self._manifest.cross_validated
            or setup.devices.workers > 1
        ):
            return 0
        total = self._manifest.written
        seconds = self._seconds_for(total) + 3 * total * timing.SECONDS_PER_FITTED_EXAMPLE
        seconds += timing.to_finish(self._extracted.build_seconds, False)
        return seconds if seconds < _REFIT_SHARE * self._spare() else 0

    def _refit(self, tuned: str) -> None:
        setup = self._setup
        began = time.monotonic()
        backbone, features, model = (
            f"{self._scratch}/{name}" for name in ("backbone", "features", "refitted")
        )
        strip_head(tuned, backbone)
        search = "ngrams" if setup.options.searches("ngrams") else "none"
        update: dict[str, Any] = {"classifier": "auto", "search": search, "time_limit": None}
        fitted = setup.options.only(InnerOptions).model_copy(update=update)
        # The cache saves evaluate from passing the test split through the network again.
        cache = FeatureCache(setup.work, setup.options.feature_cache_gb)
        asked = Extraction(setup.records, backbone, features, cache=cache, join_blocks=True, search=fitted)
        own = setup.options.model_copy(update={"image_size": None}).only(self._task.settings)
        self._task.features.extract_features(asked, own)
        self._task.features.fit_classifier(features, backbone, model, fitted, True)
        winner = Leaderboard.read(model).winner()
        assert winner
        name = f"{self._extracted.name}, fine-tuned, new head{winner.candidate.partition(FROZEN)[2]}"
        candidate = winner.model_copy(update={"candidate": name, "seconds": time.monotonic() - began})
        trained = ModelCard.read(tuned)
        card = ModelCard.read(model)
        settings = trained.made_from.settings | {"fit_classifier": card.made_from.settings["fit_classifier"]}
        update = {key: getattr(trained, key) for key in ("history", "best_epoch", "trained_on")}
        update["made_from"] = trained.made_from.model_copy(update={"settings": settings})
        logits = HeldOut.read(model).logits
        self._add(self._judged(candidate, logits), logits, model, card.model_copy(update=update))

    def write(self, folder: str) -> None:
        """Copies the winner, with the leaderboard."""
        copy_model(self._folder, folder)
        self.board.write(folder)
        self._card.write(folder)
