"""AdamW with warm-up and decay."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from regraft.training.protocol import Recipe


class _Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, recipe: Recipe, steps: int, decay: str) -> None:
        self._peak, self._steps, self._decay = recipe.learning_rate, steps, decay
        self._warm_up = max(1, round(recipe.warmup_proportion * steps))

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        # Not from zero, which would waste the first step, and all of a run of one step.
        rising = (1 + step * (self._warm_up - 1) / self._warm_up) / self._warm_up
        done = ops.minimum((step - self._warm_up) / max(1, self._steps - self._warm_up), 1.0)
        falling = 1 - done if self._decay == "linear" else (1 + ops.cos(math.pi * done)) / 2
        return self._peak * ops.where(step < self._warm_up, rising, falling)


def adamw(
    recipe: Recipe,
    steps: int,
    variables: Sequence[keras.Variable],
    decay: Literal["cosine", "linear"] = "cosine",
    epsilon: float = 1e-7,
) -> keras.Optimizer:
    optimizer = keras.optimizers.AdamW(
        _Schedule(recipe, steps, decay), weight_decay=recipe.weight_decay, epsilon=epsilon
    )
    optimizer.exclude_from_weight_decay(var_list=[v for v in variables if v.name != "kernel"])
    return optimizer
