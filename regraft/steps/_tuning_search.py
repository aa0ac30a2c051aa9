"""The dear end of a classifier's ladder: fine-tuning, alone and in a blend with a side head.

It starts with the frozen model that fit_classifier finished, and holds that until another is clearly better.
"""

import contextlib
import functools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from regraft import storage
from regraft.classification import few_labels, precision_target, side_head, small_data, timing
from regraft.classification.features import Features
from regraft.classification.fitting import InnerOptions
from regraft.classification.job import ClassifierJob
from regraft.classification.judging import CLEAR_IN_MEASURE, FEWEST_MISTAKES, HeldOut, Judge, groups_of
from regraft.data.example_index import ExampleIndex
from regraft.data.splits import VALIDATION
from regraft.errors import RegraftError, describe
from regraft.evaluation.leaderboard import Candidate, Leaderboard
from regraft.model_card import Epoch, ModelCard
from regraft.objectives import objective_for
from regraft.records.manifest import Manifest
from regraft.settings import ClassifierOptions
from regraft.steps._training import Setup, Training, copy_model
from regraft.tasks import task_named
from regraft.training.devices import from_chief
from regraft.training.loop import TrialRun
from regraft.training.protocol import Start

_TUNING = "fine-tuning"
_DEEPER = "fine-tuning every block"
_BLENDING = "a blend with the tuned network"
# Training seldom makes up for a start that is wrong so many times as often as the model that is held.
_HOPELESS = 1.5
_TRIAL_SHARE = 0.15
# A shorter trial shows only the dip with which training begins.
_FEWEST_TRIAL_STEPS = 100
# Without a limit, the whole search takes about what the recipe would with the backbone that was given.
_RECIPE_SHARE = 0.9
# With time to pass fewer examples than this through the network, training would only have begun.
_FEWEST_PASSES = 2000
# Likewise for a dearer recipe, and for each training example. That is two or three epochs.
_FEWEST_DEEPER_PASSES = 5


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
        self._is_auto = self._card.made_from.settings["fit_classifier"]["classifier"] == "auto"
        self._held, targets = HeldOut.read(start)
        groups = groups_of(ExampleIndex.read(setup.records), VALIDATION, len(targets))
        objective = objective_for(manifest)
        self._judge = Judge(objective, objective.measure_for(self._card), targets, groups)
        options = setup.options
        self._held_rules = precision_target.shown_by(self._card, manifest)
        # Where the start cannot show the target precision, it is no model to fall back on.
        self._targets = precision_target.Targets.of(options, manifest)
        self._is_required = bool(self._targets and not self._targets.are_shown_by(self._held_rules))
        self._is_asked = self._is_required or options.names_recipe() or not options.searches("mode")
        self._is_training = False
        self._folder = start
        self._winner: tuple[Training, int] | None = None  # with its epoch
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
                else:
                    self._tune(stack)
            self._export()
            yield

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RegraftError, MemoryError) as error:
            setup = self._setup
            is_optional = setup.options.searches("mode") or setup.clock.is_limited
            # Other workers would wait for this one, and a store may be back for a rerun, which then resumes.
            is_fatal = self._is_training and (setup.devices.workers > 1 or not is_optional)
            if self._is_required or is_fatal or isinstance(error, storage.StorageError):
                raise
            self._is_training = False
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
        if not self._is_asked and "flips" in self._card.network:
            return "it would give up the averaging over mirror images"
        if not self._is_asked and few_labels.are_few(self._manifest) and few_labels.has_names(self._features):
            return "so few labels could not show a gain over the classes' names"
        if not self._is_asked and mistakes < (3 if self._setup.clock.is_limited else FEWEST_MISTAKES):
            return (
                f"the frozen model gets only {mistakes} of {len(self._held):,} validation examples wrong, "
                "so no gain could be shown"
            )
        return ""

    def _linear_start(self) -> str:
        """Returns a model with a linear head, since a kernel's centres stay put while the features move."""
        if not self._is_auto:
            return self._folder
        update = {"classifier": "logistic", "search": "none"}
        options = self._setup.options.only(InnerOptions).model_copy(update=update).within(self._spare() / 4)
        linear = f"{self._scratch}/linear"
        self._task.features.fit_classifier(self._features, self._backbone, linear, options, False)
        return linear

    def _tune(self, stack: contextlib.ExitStack) -> None:
        setup = self._setup
        began = time.monotonic()
        linear = self._linear_start()
        errors = [1 - self._judge.score(logits) for logits in (HeldOut.read(linear).logits, self._held)]
        may_give_up = not (setup.clock.is_limited or self._is_asked)
        if may_give_up and errors[0] > _HOPELESS * errors[1]:
            why = (
                f"it would start from {1 - errors[0]:.4f}, too far below the {1 - errors[1]:.4f} that is held"
            )
            self.board = self.board.passing_over(_TUNING, why)
            return
        training = Training(setup, Start(linear), began)
        job = training.job
        assert isinstance(job, ClassifierJob)
        # Thresholds and small data rest on the plain network's answers.
        if self._is_auto and not (self._targets or self._manifest.cross_validated):
            with self._trying(_BLENDING):
                options = setup.options.only(ClassifierOptions).within(self._spare() / 8)
                job.side = side_head.fit(self._features, job.frozen_blocks, options, self._judge.measure)
        most = min(_RECIPE_SHARE / self._extracted.relative_work, 1)
        steps = most * job.recipe.epochs * job.examples / job.recipe.batch_size
        share = _TRIAL_SHARE if _TRIAL_SHARE * steps >= _FEWEST_TRIAL_STEPS else 0
        trial = TrialRun(share, functools.partial(self._is_promising, job), most) if may_give_up else None
        self._train(stack, training, "fine-tuned", trial)
        if job.deeper and setup.clock.is_limited and not self._is_required:
            with self._trying(_DEEPER):
                self._tune_deeper(stack, linear, job)

    def _tune_deeper(self, stack: contextlib.ExitStack, linear: str, job: ClassifierJob) -> None:
        if self._spare() < self._seconds_for(_FEWEST_DEEPER_PASSES * job.examples):
            self.board = self.board.passing_over(_DEEPER, "there is no time for it")
            return
        setup = replace(self._setup, options=self._setup.options.model_copy(update=job.deeper))
        training = Training(setup, Start(linear))
        assert isinstance(training.job, ClassifierJob)
        training.job.adapt_augmentation()
        self._train(stack, training, "fine-tuned in every block")

    def _train(
        self, stack: contextlib.ExitStack, training: Training, name: str, trial: TrialRun | None = None
    ) -> None:
        self._is_training = True
        stack.enter_context(training.fitted(trial, self._to_cross_validate()))
        self._is_training = False
        position = training.position
        self.history = [self._card.history[0], *position.history[1:]]
        self.settings = {"fine_tune": training.job.recipe.model_dump()}
        if not self._setup.devices.worker and (len(position.history) > 1 or self._is_required):
            was_trial = trial and position.steps <= math.ceil(trial.share * position.planned)
            self._offer(training, f"{name} briefly" if was_trial else name)

    def _is_promising(self, job: ClassifierJob, history: Sequence[Epoch]) -> bool:
        start, *_, last = (epoch.validation.value for epoch in history)
        held = self._judge.score(self._held)
        # The standard error of a paired gain, where the two differ on about half as many as one gets wrong.
        error = ((1 - held) / 2 / len(self._held)) ** 0.5
        devices = self._setup.devices
        blended = job.blend().calibration.score.value if job.side and not devices.worker else last
        (reached,) = from_chief(devices, [max(last, blended)])
        # The rest is expected to gain as much again as the trial surely did.
        return reached + (last - start - error) > held + CLEAR_IN_MEASURE * error

    def _offer(self, training: Training, name: str) -> None:
        """Judges a trained network, and then its blend."""
        job = training.job
        assert isinstance(job, ClassifierJob)
        history = training.position.history
        best = job.keep(training.position.best_epoch or 0)
        if not (best or self._is_required):
            last = training.candidate(name, history[-1].epoch)
            self.board = self.board.plus([last.model_copy(update={"outcome": "no better than its start"})])
            return
        # With a target, it must also answer as often.
        may_win = precision_target.coverage(job.rules) >= precision_target.coverage(self._held_rules)
        if self._manifest.cross_validated:
            # It would cost the model the held-out examples, which a head learns from too.
            may_win = small_data.beats_the_head([self._card.history[0], history[best]], best, len(self._held))
        tuned = training.candidate(name, best)
        if self._wins(tuned, job.held_out().logits, may_win):
            self._winner = training, best
            self._held_rules = job.rules
        if job.side:
            blend = job.blend()
            logits = blend.calibration.apply(blend.outputs.logits)
            described = {
                "candidate": f"{tuned.candidate}, with {'n-grams' if job.side.ngrams else 'lower blocks'}",
                "score": blend.calibration.score.value,
                "seconds": 0,
                "size_mb": tuned.size_mb + job.side.megabytes(),
                "latency_ms": tuned.latency_ms + self._extracted.ngram_ms * bool(job.side.ngrams),
            }
            if self._wins(tuned.model_copy(update=described), logits):
                job.adopt(blend)
                self._winner = training, best

    def _export(self) -> None:
        """Writes a trained winner. If that fails, the frozen model is still whole."""
        if not self._winner:
            return
        training, best = self._winner
        judged = self.board
        self.board = Leaderboard.beside(self._folder)
        with self._trying(_TUNING):
            storage.make_private(folder := f"{self._scratch}/tuned")
            self._card = training.export(folder, best)
            self._folder = folder
            self.board = judged
            self.is_tuned = True

    def _wins(self, candidate: Candidate, logits: np.ndarray, may_win: bool = True) -> bool:
        """Adds a candidate to the board. Where fine-tuning was asked for, any gain beats the frozen model."""
        gain = self._judge.gain(logits, self._held)
        held = self.board.winner()
        assert held
        shares = candidate.size_mb / held.size_mb, candidate.latency_ms / max(held.latency_ms, 1e-9)
        is_wanted = self._is_asked and not self._winner and (gain.value, gain.fall) > (0, 0)
        chosen = self._is_required or (may_win and (is_wanted or gain.suffices(*shares)))
        self.board = self.board.plus(
            [candidate.model_copy(update={"outcome": gain.describe(), "chosen": chosen})]
        )
        self._held = logits if chosen else self._held
        return chosen

    def write(self, folder: str) -> None:
        """Copies the winner, with the leaderboard. A frozen one's card shows any training that it beat."""
        copy_model(self._folder, folder)
        self.board.write(folder)
        card = self._card
        if self.history and not self.is_tuned:
            made_from = card.made_from.model_copy(
                update={"settings": card.made_from.settings | self.settings}
            )
            card = card.model_copy(update={"history": self.history, "made_from": made_from})
        card.write(folder)
