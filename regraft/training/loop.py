"""The training loop: epochs, validation, early stopping and restoring the best weights."""

import contextlib
import math
import time
from typing import Any

from regraft import progress
from regraft.errors import RegraftError
from regraft.model_card import Epoch, Score
from regraft.training.devices import from_chief
from regraft.training.protocol import Devices, Job
from regraft.training.resume import Position, ResumeState
from regraft.training.step import Stepper
from regraft.training.summaries import Summaries

# By how much the trial epochs must lower the starting model's validation loss, for training to go on.
_LEAST_GAIN = 0.01


def train(job: Job, devices: Devices, state_folder: str, log_folder: str, save_every: float = 60) -> Position:
    """Trains a job, resuming from any saved state, and restores the best epoch's weights.

    Args:
        job: The network and its data.
        devices: What to train on.
        state_folder: Where the state for resuming is saved, after each epoch and within long ones.
        log_folder: Where TensorBoard's events are written.
        save_every: The seconds between saves within an epoch.

    Returns:
        The number of steps taken, the history and the best epoch.
    """
    per_epoch = math.ceil(job.examples / job.recipe.batch_size)
    total = per_epoch * job.recipe.epochs
    if not total:
        raise RegraftError("There is nothing to train on: that makes zero steps. Check the train split.")
    stepper = Stepper(job, devices, total)
    state = ResumeState(state_folder, [*job.state, *stepper.optimizer.variables], writes=not devices.worker)
    state.restore()
    position = state.position
    with contextlib.closing(Summaries("" if devices.worker else log_folder)) as logs:
        if job.validate_first and not position.history:
            _end_epoch(job, devices, state, logs, per_epoch)
        with progress.meter("Training steps", total, position.steps, announce=True):
            while position.steps < total and not (reason := _reason_to_stop(job, devices, state, per_epoch)):
                idle = _run_epoch(job, stepper, state, logs, per_epoch, save_every)
                hint = ", so more CPUs would help" if devices.gpu and idle > 0.2 else ""
                suffix = f"; {idle:.0%} of the time waiting for input{hint}"
                _end_epoch(job, devices, state, logs, per_epoch, suffix)
    if position.steps < total:
        progress.note(f"Stopped early: {reason}")
    _assign(job, state.best)
    return position


def _reason_to_stop(job: Job, devices: Devices, state: ResumeState, per_epoch: int) -> str:
    position = state.position
    if epochs_without_gain(position.history) >= job.recipe.patience:
        return f"no gain in the last {job.recipe.patience} epochs"
    trial_ends = 0 < position.steps == job.trial_epochs * per_epoch
    if trial_ends and position.best_epoch == 0 and not _shows_promise(job, devices, state):
        return "training is not improving on the starting model. To train on regardless, give --patience"
    return ""


def _assign(job: Job, values: list[Any]) -> None:
    for variable, value in zip(job.state, values, strict=True):
        variable.assign(value)


def _run_epoch(
    job: Job, stepper: Stepper, state: ResumeState, logs: Summaries, per_epoch: int, save_every: float
) -> float:
    """Runs the rest of an epoch. Returns the fraction of its time spent waiting for input."""
    position = state.position
    saved_at = time.monotonic()
    save_time = 0.0
    epoch, skip = divmod(position.steps, per_epoch)
    total_wait = 0.0
    total_time = 0.0
    start = time.monotonic()
    for batch in job.batches(epoch, skip):
        arrived = time.monotonic()
        loss = stepper(batch)
        wait = arrived - start
        elapsed = time.monotonic() - start
        total_wait += wait
        total_time += elapsed
        position.steps += 1
        if not math.isfinite(loss):
            raise _diverged(f"The loss at step {position.steps:,}", job, stepper.scales_loss)
        position.loss_sum += loss
        rate = stepper.optimizer.learning_rate
        logs.write(
            position.steps,
            "train",
            {"loss": loss, "learning_rate": rate, "waiting_for_input": wait / elapsed},
        )
        progress.advance()
        # An epoch's last step is saved together with its validation.
        if position.steps % per_epoch and time.monotonic() - saved_at > max(save_every, 10 * save_time):
            began = time.monotonic()
            state.save()
            saved_at = time.monotonic()
            # Uploading a large state must not dominate the run.
            save_time = saved_at - began if save_every else 0
        start = time.monotonic()
    if position.steps != (epoch + 1) * per_epoch:
        raise RegraftError(
            "The train split does not hold the records that its manifest lists. Run preprocess again."
        )
    return total_wait / total_time


def _end_epoch(
    job: Job, devices: Devices, state: ResumeState, logs: Summaries, per_epoch: int, suffix: str = ""
) -> None:
    """Validates, keeps the weights if they are the best so far, and saves the state."""
    position = state.position
    score = _validate(job, devices, position)
    number = position.steps // per_epoch
    train_loss = position.loss_sum / per_epoch if number else None
    if replaces_best(score, position, job.scored_examples):
        position.best_epoch = number
        state.best = [variable.numpy() for variable in job.state]
    epoch = Epoch(epoch=number, steps=position.steps, train_loss=train_loss, validation=score)
    position.history.append(epoch)
    position.loss_sum = 0.0
    logs.write(position.steps, "validation", {"loss": score.loss, job.measure: score.value})
    state.save()
    name = f"Epoch {number}/{job.recipe.epochs}" if number else "Before training"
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


def _shows_promise(job: Job, devices: Devices, state: ResumeState) -> bool:
    """Tells whether training is heading for a better model than its start, which no epoch has beaten.

    At a high learning rate, even a run that will end well scores worse than its start. The weights halfway
    between the two have the same direction and far less of that noise.
    """
    start, *epochs = (epoch.validation.loss for epoch in state.position.history)
    if min(epochs) < start - _LEAST_GAIN:
        return True
    now = [variable.numpy() for variable in job.state]
    _assign(job, [(a + b) / 2 if a.dtype.kind == "f" else a for a, b in zip(now, state.best, strict=True)])
    halfway = _validate(job, devices, state.position)
    _assign(job, now)
    progress.note(f"Halfway back to the start: validation loss {halfway.loss:.4f}, against {start:.4f}")
    return halfway.loss < start - _LEAST_GAIN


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
