"""Fits the number of training steps to the time that is left."""

from collections.abc import Callable
from dataclasses import dataclass, field

from regraft import progress
from regraft.clock import Clock

# The first step compiles, so the pace is judged from those after it.
_TIMED_STEPS = 2
# Fewer would give a model that has learnt nothing.
_FEWEST_STEPS = 20
# Until validation has been timed: training takes so many times as long as predicting.
_TRAINING_PASSES = 2.5


@dataclass(frozen=True)
class Budget:
    """The time that training has. By default there is no limit.

    Attributes:
        clock: The run's.
        validated: The number of validation examples, over that of the training examples.
        after: Takes the seconds of one validation. Returns those of all that must follow training.
    """

    clock: Clock = field(default_factory=Clock)
    validated: float = 0
    after: Callable[[float], float] = lambda validation: 0


class Pace:
    """Times the steps and the validations of this process."""

    def __init__(self, budget: Budget, per_epoch: int) -> None:
        self._budget = budget
        self._per_epoch = per_epoch
        self._steps = -1
        self._seconds = 0.0
        self.validation_seconds = 0.0

    def add_step(self, seconds: float) -> None:
        self._steps += 1
        self._seconds += seconds * bool(self._steps)

    @property
    def is_known(self) -> bool:
        return self._budget.clock.is_limited and self._steps >= _TIMED_STEPS

    def _costs(self) -> tuple[float, float]:
        """Returns the seconds of a step, with its share of validation; and those of ending after it."""
        step = self._seconds / self._steps
        validation = (
            self.validation_seconds or step * self._per_epoch * self._budget.validated / _TRAINING_PASSES
        )
        # One step may be slower than the mean.
        return step + validation / self._per_epoch, step + validation + self._budget.after(validation)

    def steps_left(self) -> int:
        step, ending = self._costs()
        return max(int((self._budget.clock.left() - ending) / step), 0)

    def refuse_too_little(self, done: int, wanted: int) -> None:
        """Raises, as soon as the pace is known, if the time is too short to train and to score."""
        step, ending = self._costs()
        needed = max(min(wanted, _FEWEST_STEPS) - done, 0) * step + ending
        if self._steps == _TIMED_STEPS and needed > self._budget.clock.left():
            why = f"a step takes {step:.1f} s, and scoring and saving about {progress.duration(ending)}"
            raise self._budget.clock.too_short(needed, why)
