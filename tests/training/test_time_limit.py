"""The run's clock, and schedules that are fitted to it or begin with a trial."""

import itertools
import time

import pytest
from support.hungry import HungryJob
from support.image_jobs import ONE_DEVICE
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorflow import make_ndarray

from regraft import RegraftError, clock, progress
from regraft.clock import Clock
from regraft.tasks.settings import Settings
from regraft.training.loop import TrialRun, train
from regraft.training.pacing import Budget, Pace


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("2h", 7200), ("1h30m", 5400), ("1.5 min", 90)]
)
def test_a_limit_is_a_time_with_its_unit(text, seconds):
    assert Settings(time_limit=text).seconds == seconds


@pytest.mark.parametrize("text", [600, "0s", "-5m", "ten minutes", "m", "5m1h"])
def test_any_other_limit_is_refused(text):
    with pytest.raises(RegraftError, match="like 90s, 10m or 2h"):
        Settings(time_limit=text)


def test_the_time_between_steps_counts_on_one_machine_and_neither_a_queue_nor_a_download_does(tmp_path):
    def spent():
        with clock.of_step(str(tmp_path), 60, is_first=True), clock.downloading():
            time.sleep(0.2)
        time.sleep(0.2)
        with clock.of_step(str(tmp_path), None):
            time.sleep(0.02)
        with clock.of_step(str(tmp_path), 60) as running:
            return running.spent()

    began = time.monotonic()
    assert 0.02 <= spent() <= time.monotonic() - began - 0.4
    began = time.monotonic()
    with clock.on_one_machine(str(tmp_path), Clock(60)):
        assert 0.219 <= spent() <= time.monotonic() - began - 0.2
    assert not list(tmp_path.iterdir())


def rates(logs):
    events = EventAccumulator(str(logs), size_guidance={"tensors": 0}).Reload()
    return [float(make_ndarray(event.tensor_proto)) for event in events.Tensors("train/learning_rate")]


def test_the_steps_left_allow_for_validation_and_for_what_follows_and_not_for_compiling():
    pace = Pace(Budget(Clock(1100), 0.1, lambda validation: 5 * validation), per_epoch=10)
    for seconds in (500, 30, 10):
        pace.add_step(seconds)
    pace.validation_seconds = 50
    # Each step costs 20 and a tenth of 50. Ending costs one more, a validation and five like it.
    assert pace.steps_left() == (1100 - 20 - 50 - 250) // 25


def test_the_schedule_ends_when_the_time_does(tmp_path):
    # What must follow leaves no time once 30 steps are done, however long they took.
    asked = itertools.count()
    budget = Budget(Clock(3600), 0.1, lambda validation: 0 if next(asked) < 2 * 28 - 1 else 3600)
    events = []
    with progress.redirect_events(events.append):
        position = train(
            HungryJob(ONE_DEVICE, epochs=100), ONE_DEVICE, str(tmp_path), str(tmp_path), budget=budget
        )
    assert position.steps == position.planned == 30
    assert [event.line() for event in events if event.kind == "progress"][-1].startswith(
        "Training steps: 30/30"
    )
    assert [epoch.steps for epoch in position.history[-2:]] == [28, 30]


def test_too_little_time_to_train_is_said_after_three_steps(tmp_path):
    budget = Budget(Clock(60), 0.1, lambda validation: 1000)
    with pytest.raises(RegraftError, match=r"(?s)No model can be had in 1 min 00 s.*--time-limit 2\dm"):
        train(HungryJob(ONE_DEVICE, epochs=100), ONE_DEVICE, str(tmp_path), str(tmp_path), budget=budget)
    assert len(rates(tmp_path)) == 3


@pytest.mark.parametrize(("goes_on", "ends"), [(False, [4, 6]), (True, [4, 6, 10, 14, 18, 20])])
def test_a_trial_is_a_whole_schedule_and_so_is_the_rest(goes_on, ends, tmp_path):
    trial = TrialRun(0.3, lambda history: goes_on)
    position = train(HungryJob(ONE_DEVICE, epochs=5), ONE_DEVICE, str(tmp_path), str(tmp_path), trial=trial)
    assert [epoch.steps for epoch in position.history] == ends
    # Each is logged after its step, and so is the next one's.
    found = rates(tmp_path)
    assert found[0] == pytest.approx(0.1)
    assert found[5] == found[-1] == 0
    assert max(found[6:], default=0.1) == pytest.approx(0.1)
    again = train(HungryJob(ONE_DEVICE, epochs=5), ONE_DEVICE, str(tmp_path), "", trial=trial)
    assert again.history == position.history
