"""The training loop: epochs, validation, early stopping and restoring the best weights."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from regraft import progress
from regraft.errors import RegraftError
from regraft.model_card import Epoch, Score
from regraft.training.devices import from_chief
from regraft.training.pacing import Budget, Pace
from regraft.training.protocol import Devices, Job
from regraft.training.resume import Position, ResumeState
from regraft.training.step import Stepper
from regraft.training.summaries import Summaries


class TrialRun(NamedTuple):
    """A short, whole schedule before the rest. At a high rate, even a run that will end well looks bad."""

    share: float  # of the steps. With 0, there is none.
    goes_on: Callable[[Sequence[Epoch]], bool]  # takes the history at its end
    most: float = 1  # the share of the recipe's steps that there are in all


def train(
    job: Job,
    devices: Devices,
    state_folder: str,
    log_folder: str,
    save_every: float = 60,
    budget: Budget | None = None,
    trial: TrialRun | None = None,
) -> Position:
    """Trains a job, resuming from any saved state, and restores the best epoch's weights.

    Args:
        job: The network and its data.
        devices: What to train on.
        state_folder: Where the state for resuming is saved, after each epoch and within long ones.
        log_folder: Where TensorBoard's events are written.
        save_every: The seconds between saves within an epoch.
        budget: The time, to which the schedule is fitted.
        trial: Decides early whether to go on.

    Returns:
        The number of steps taken, the history and the best epoch.
    """
    with contextlib.closing(Summaries("" if devices.worker else log_folder)) as logs:
        return _Loop(job, devices, state_folder, logs, save_every, budget or Budget(), trial).run()


class _Loop:
    def __init__(
        self,
        job: Job,
        devices: Devices,
        state_folder: str,
        logs: Summaries,
        save_every: float,
        budget: Budget,
        trial: TrialRun | None,
    ) -> None:
        self._job = job
        self._devices = devices
        self._logs = logs
        self._save_every = save_every
        self._per_epoch = math.ceil(job.examples / job.recipe.batch_size)
        self._total = math.ceil(self._per_epoch * job.recipe.epochs * (trial.most if trial else 1))
        if not self._total:
            raise RegraftError("There is nothing to train on: that makes zero steps. Check the train split.")
        self._trial = trial
        self._trial_steps = math.ceil(trial.share * self._total) if trial else 0
        self._is_timed = budget.clock.is_limited
        self._pace = Pace(budget, self._per_epoch)
        self._stepper = Stepper(job, devices, self._total)
        variables = [*job.state, *self._stepper.optimizer.variables]
        self._state = ResumeState(state_folder, variables, writes=not devices.worker)
        self._state.restore()
        self._position = self._state.position
        self._position.planned = self._position.planned or self._total

    def run(self) -> Position:
        position = self._position
        if self._job.validate_first and not position.history:
            self._end_epoch()
        with progress.meter("Training steps", self._total, position.steps, announce=not self._is_timed):
            while position.steps < position.planned and not (reason := self._reason_to_stop()):
                idle = self._run_epoch()
                hint = ", so more CPUs would help" if self._devices.gpu and idle > 0.2 else ""
                self._end_epoch(f"; {idle:.0%} of the time waiting for input{hint}")
        if position.steps < position.planned:
            progress.note(f"Stopped early: {reason}")
        elif position.steps < self._total:
            progress.note(f"The schedule was fitted to the time: {position.steps:,} of {self._total:,} steps")
        for variable, value in zip(self._job.state, self._state.best, strict=True):
            variable.assign(value)
        return position

    def _reason_to_stop(self) -> str:
        history = self._position.history
        patience = self._job.recipe.patience
        if epochs_without_gain([epoch for epoch in history if epoch.steps > self._trial_steps]) >= patience:
            return f"no gain in the last {patience} epochs"
        if self._trial and 0 < self._position.steps == self._trial_steps and not self._trial.goes_on(history):
            return "the trial does not promise a gain. To train on regardless, give --mode fine-tune"
        return ""

    def _span(self) -> tuple[int, int]:
        """Returns the first and last step of the schedule that is under way."""
        is_trial = self._position.steps < self._trial_steps
        return (0, self._trial_steps) if is_trial else (self._trial_steps, self._position.planned)

    def _fit_to_time(self) -> None:
        position = self._position
        if self._pace.is_known:
            if self._devices.workers == 1:
                self._pace.refuse_too_little(position.steps, self._total)
            (left,) = from_chief(self._devices, [self._pace.steps_left()])
            position.planned = min(position.steps + int(left), self._total)
            self._stepper.schedule.span(*self._span())

    def _run_epoch(self) -> float:
        """Runs the rest of an epoch. Returns the fraction of its time spent waiting for input."""
        job = self._job
        position = self._position
        self._stepper.schedule.span(*self._span())
        saved_at = time.monotonic()
        save_time = 0.0
        total_wait = 0.0
        start = began = time.monotonic()
        for batch in job.batches(position.epochs(), position.steps_in_epoch()):
            wait = time.monotonic() - start
            loss = self._stepper(batch)
            elapsed = time.monotonic() - start
            total_wait += wait
            position.steps += 1
            if not math.isfinite(loss):
                raise _diverged(f"The loss at step {position.steps:,}", job, self._stepper.scales_loss)
            position.loss_sum += loss
            rate = self._stepper.optimizer.learning_rate
            values = {"loss": loss, "learning_rate": rate, "waiting_for_input": wait / elapsed}
            self._logs.write(position.steps, "train", values)
            self._pace.add_step(time.monotonic() - start)
            self._fit_to_time()
            progress.advance(total=position.planned)
            # An epoch's last step is saved together with its validation.
            is_last = position.steps_in_epoch() == self._per_epoch
            if not is_last and position.steps in (self._trial_steps, position.planned):
                break
            if not is_last and time.monotonic() - saved_at > max(self._save_every, 10 * save_time):
                saving = time.monotonic()
                self._state.save()
                saved_at = time.monotonic()
                # Uploading a large state must not dominate the run.
                save_time = saved_at - saving if self._save_every else 0
            start = time.monotonic()
        else:
            if position.steps_in_epoch() != self._per_epoch:
                raise RegraftError(
                    "The train split does not hold the records that its manifest lists. Run preprocess again."
                )
        return total_wait / (time.monotonic() - began)

    def _end_epoch(self, suffix: str = "") -> None:
        """Validates, keeps the weights if they are the best so far, and saves the state."""
        job = self._job
        position = self._position
        began = time.monotonic()
        score = _validate(job, self._devices, position)
        steps = position.steps_in_epoch()
        number = position.epochs() + bool(steps)
        if replaces_best(score, position, job.scored_examples):
            position.best_epoch = number
            self._state.best = [variable.numpy() for variable in job.state]
        train_loss = position.loss_sum / steps if steps else None
        position.history.append(
            Epoch(epoch=number, steps=position.steps, train_loss=train_loss, validation=score)
        )
        position.loss_sum = 0.0
        self._logs.write(position.steps, "validation", {"loss": score.loss, job.measure: score.value})
        position.validation_seconds = time.monotonic() - began
        self._state.save()
        self._pace.validation_seconds = time.monotonic() - began
        epochs = number + math.ceil((position.planned - position.steps) / self._per_epoch)
        name = f"Epoch {number}/{epochs}" if number else "Before training"
        progress.note(f"{name}: validation {job.measure} {score.value:.4f}, loss {score.loss:.4f}{suffix}")


def replaces_best(score: Score, position: Position, examples: int) -> bool:
    """Tells whether an epoch is to be kept. A lead within a standard error of so many examples is luck."""
    kept = next((epoch.validation for epoch in position.history if epoch.epoch == position.best_epoch), None)
    top = max([score.value, *(epoch.validation.value for epoch in position.history)])
    least = top - math.sqrt(top * (1 - top) / examples) if examples else top
    return not kept or (score.value >= least and (kept.value < least or score.loss < kept.loss))


def _validate(job: Job, devices: Devices, position: Position) -> Score:
    try:
        score = Score(value=0, loss=0) if devices.worker else job.validate()
    except FloatingPointError:
        raise _diverged(f"The network's output after step {position.steps:,}", job) from None
    # Workers with different scores would stop at different epochs.
    value, loss = from_chief(devices, [score.value, score.loss])
    return Score(value=value, loss=loss)


def epochs_without_gain(history: list[Epoch]) -> int:
    """Counts the epochs since either the validation metric or the loss last improved.

    The starting model is left out: early epochs, at a high learning rate, often fall short of it.
    """
    scores = [epoch.validation for epoch in history if epoch.epoch]
    if not scores:
        return 0
    values = [score.value for score in scores]
    losses = [score.loss for score in scores]
    return len(scores) - 1 - max(values.index(max(values)), losses.index(min(losses)))


def _diverged(what: str, job: Job, float16: bool = False) -> RegraftError:
    overflow = " If that fails too, the network overflows float16: use a GPU with bfloat16, like an L4."
    return RegraftError(
        f"{what} is not finite, so training has diverged and no model was written.\n"
        f"Try a --learning-rate well below {job.recipe.learning_rate:g}.{overflow if float16 else ''}"
    )
