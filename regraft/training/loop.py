"""Epochs, validation, early stopping and keeping the best."""

import math
import time

import tensorflow as tf

from regraft import progress
from regraft.errors import RegraftError
from regraft.model_card import Epoch, Score
from regraft.training.devices import from_chief
from regraft.training.protocol import Devices, Job
from regraft.training.resume import Position, ResumeState
from regraft.training.step import Stepper


def train(job: Job, devices: Devices, state_folder: str, log_folder: str, save_every: float = 60) -> Position:
    """Trains, going on from any state in the folder, and leaves the best epoch's weights in the job.

    State is saved after each epoch, and every `save_every` seconds within one.
    """
    per_epoch = math.ceil(job.examples / job.recipe.batch_size)
    total = per_epoch * job.recipe.epochs
    if not total:
        raise RegraftError("There is nothing to train on: that makes zero steps. Check the train split.")
    stepper = Stepper(job, devices, total)
    state = ResumeState(state_folder, [*job.state, *stepper.optimizer.variables], writes=not devices.worker)
    state.restore()
    position = state.position
    writer = tf.summary.create_noop_writer() if devices.worker else tf.summary.create_file_writer(log_folder)
    with writer.as_default():
        if job.starts_useful and not position.history:
            _close_epoch(job, devices, state, per_epoch)
        with progress.meter("Training steps", total, position.steps, announce=True):
            while position.steps < total and epochs_without_gain(position.history) < job.recipe.patience:
                waiting = _run_epoch(job, stepper, state, per_epoch, save_every)
                _close_epoch(job, devices, state, per_epoch, _about_waiting(waiting, devices))
    writer.close()
    if position.steps < total:
        progress.note(f"Stopped early: no gain in the last {job.recipe.patience} epochs")
    for variable, value in zip(job.state, state.best, strict=True):
        variable.assign(value)
    return position


def _run_epoch(job: Job, stepper: Stepper, state: ResumeState, per_epoch: int, save_every: float) -> float:
    """Returns the share of the steps' time that went in waiting for input."""
    position, saved, saving = state.position, time.monotonic(), 0.0
    epoch, skip = divmod(position.steps, per_epoch)
    waited, worked, asked = 0.0, 0.0, time.monotonic()
    for batch in job.batches(epoch, skip):
        arrived = time.monotonic()
        loss = stepper(batch)
        waiting, working = arrived - asked, time.monotonic() - arrived
        waited, worked = waited + waiting, worked + working
        position.steps += 1
        if not math.isfinite(loss):
            raise _diverged(f"The loss at step {position.steps:,}", job)
        position.loss_sum += loss
        tf.summary.scalar("train/loss", loss, step=position.steps)
        tf.summary.scalar("train/learning_rate", stepper.optimizer.learning_rate, step=position.steps)
        tf.summary.scalar("train/waiting_for_input", waiting / (waiting + working), step=position.steps)
        progress.advance()
        # An epoch's last step is saved together with its validation.
        if position.steps % per_epoch and time.monotonic() - saved > max(save_every, 10 * saving):
            began = time.monotonic()
            state.save()
            saved = time.monotonic()
            # A large state on its way to a bucket must not take up the run.
            saving = (saved - began) * bool(save_every)
        asked = time.monotonic()
    if position.steps != (epoch + 1) * per_epoch:
        raise RegraftError(
            "The train split does not hold the records that its manifest lists. Run preprocess again."
        )
    return waited / (waited + worked)


def _about_waiting(share: float, devices: Devices) -> str:
    starved = devices.gpu and share > 0.2
    return f"; {share:.0%} of the time waiting for input" + ", so more CPUs would help" * starved


def _close_epoch(job: Job, devices: Devices, state: ResumeState, per_epoch: int, remark: str = "") -> None:
    position = state.position
    try:
        score = Score(value=0, loss=0) if devices.worker else job.validate()
    except FloatingPointError:
        raise _diverged(f"The network's output after step {position.steps:,}", job) from None
    # Machines that came to different scores would stop at different epochs.
    value, loss = from_chief(devices, [score.value, score.loss])
    score = Score(value=value, loss=loss)
    number = position.steps // per_epoch
    train_loss = position.loss_sum / per_epoch if number else None
    if all(score.beats(earlier.validation) for earlier in position.history):
        position.best_epoch, state.best = number, [variable.numpy() for variable in job.state]
    position.history.append(
        Epoch(epoch=number, steps=position.steps, train_loss=train_loss, validation=score)
    )
    position.loss_sum = 0.0
    tf.summary.scalar("validation/loss", score.loss, step=position.steps)
    tf.summary.scalar(f"validation/{job.measure}", score.value, step=position.steps)
    state.save()
    name = f"Epoch {number}/{job.recipe.epochs}" if number else "Before training"
    progress.note(f"{name}: validation {job.measure} {score.value:.4f}, loss {score.loss:.4f}{remark}")


def epochs_without_gain(history: list[Epoch]) -> int:
    """Trained epochs since either the measure or the loss was last at its best.

    The starting model is left out: early epochs, at a high rate, often fall short of it.
    """
    scores = [epoch.validation for epoch in history if epoch.epoch]
    if not scores:
        return 0
    values, losses = [score.value for score in scores], [score.loss for score in scores]
    return len(scores) - 1 - max(values.index(max(values)), losses.index(min(losses)))


def _diverged(what: str, job: Job) -> RegraftError:
    return RegraftError(
        f"{what} is not finite, so training has diverged and no model was written.\n"
        f"Try a --learning-rate well below {job.recipe.learning_rate:g}."
    )
