"""What counts as a gain, and decisions that follow the measure."""

import numpy as np
import pytest

from regraft.classification.judging import Gain, Judge
from regraft.evaluation.measures import MACRO_F1
from regraft.objectives import MULTI_LABEL, SINGLE_LABEL
from regraft.objectives.calibration import calibrate
from regraft.objectives.class_scores import ACCURACY, BALANCED_ACCURACY, CLASS_MACRO_F1


def logits(targets, strength, rng):
    """Calibrated, for noise of 1."""
    signs = 2 * targets - 1 if targets.ndim == 2 else np.eye(3)[targets]
    return strength * (strength * signs + rng.normal(size=signs.shape)) * (targets.ndim)


@pytest.mark.parametrize(
    ("objective", "measure"),
    [(SINGLE_LABEL, ACCURACY), (SINGLE_LABEL, CLASS_MACRO_F1), (MULTI_LABEL, MACRO_F1)],
)
def test_an_equal_model_seldom_wins_and_a_better_one_mostly_does(objective, measure):
    rng = np.random.default_rng(0)
    targets = rng.integers(3, size=200) if objective is SINGLE_LABEL else rng.random((200, 3)) < 0.3
    judge = Judge(objective, measure, targets, np.arange(200))

    def wins(strength):
        return np.mean(
            [judge.gain(logits(targets, strength, rng), logits(targets, 1, rng)).is_clear for _ in range(60)]
        )

    assert wins(1) <= 0.1
    assert wins(1.7) >= 0.9


def test_the_gains_of_one_group_count_once():
    targets = np.zeros(200, int)
    new = np.tile([1.0, 0], (200, 1))
    old = np.where(np.arange(200)[:, None] < 20, new[:, ::-1], new)
    apart, together = (Judge(SINGLE_LABEL, ACCURACY, targets, np.arange(200) // size) for size in (1, 20))
    assert apart.gain(new, old).value == together.gain(new, old).value == 0.1
    assert (apart.gain(new, old).is_clear, together.gain(new, old).is_clear) == (True, False)


def test_a_measure_over_classes_moves_the_decision_towards_a_rare_class():
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.05).astype(int)
    odds = 1.5 * (rng.normal(size=4000) + 1.5 * (labels - 0.5)) + np.log(0.05 / 0.95)
    given = np.c_[np.zeros(4000), odds]
    assert calibrate(given, labels, measure=ACCURACY).shift == 0
    # The best that any threshold can do is the normal distribution's value at 0.75.
    assert calibrate(given, labels, measure=BALANCED_ACCURACY).score.value == pytest.approx(0.773, abs=0.03)


@pytest.mark.parametrize(
    ("value", "fall", "wins"),
    [(0.01, 0.5, "smaller"), (0, 2, "smaller like"), (-0.01, 2, ""), (0.01, -0.5, "")],
)
def test_the_dearer_a_model_is_the_more_it_must_show(value, fall, wins):
    costs = {"smaller": (0.8, 1), "like": (1, 1), "larger": (1.1, 1), "slower": (0.8, 1.1)}
    gain = Gain(value, 0.02, False, fall)
    assert [name for name, shares in costs.items() if gain.suffices(*shares)] == wins.split()
    assert all(gain._replace(is_clear=True).suffices(*shares) for shares in costs.values())
