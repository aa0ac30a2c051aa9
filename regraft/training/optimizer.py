"""AdamW with warm-up and decay."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from regraft.training.protocol import Recipe

# Also depthwise_kernel, recurrent_kernel and the like. Rank does not tell: attention's biases have two axes.
_KERNEL = re.compile(r"(\w+_)?kernel|lora_kernel_[ab]")


class WarmupDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Its first and last step are variables, so that the loop can fit it to the time, or begin it again."""

    def __init__(self, recipe: Recipe, steps: int, decay: str) -> None:
        self._peak = recipe.learning_rate
        self._proportion = recipe.warmup_proportion
        self._decay = decay
        self._span = keras.Variable([0.0, float(steps)], trainable=False)

    def span(self, first: int, last: int) -> None:
        self._span.assign([float(first), float(last)])

    def __call__(self, step: Any) -> Any:
        first, last = ops.unstack(ops.convert_to_tensor(self._span), 2)
        step = ops.cast(step, "float32") - first
        warmup = ops.maximum(ops.round(self._proportion * (last - first)), 1.0)
        # Not from zero, which would waste the first step, and all of a run of one step.
        ramp = (1 + step * (warmup - 1) / warmup) / warmup
        done = ops.minimum((step - warmup) / ops.maximum(last - first - warmup, 1.0), 1.0)
        decayed = 1 - done if self._decay == "linear" else (1 + ops.cos(math.pi * done)) / 2
        return self._peak * ops.where(step < warmup, ramp, decayed)


def adamw(
    recipe: Recipe,
    steps: int,
    variables: Sequence[keras.Variable],
    decay: Literal["cosine", "linear"] = "cosine",
    epsilon: float = 1e-7,
) -> keras.Optimizer:
    """Builds AdamW, whose `schedule` is a `WarmupDecay`. Weight decay applies to kernels only.

    Args:
        recipe: Gives the peak learning rate, the warm-up proportion and the weight decay.
        steps: The number of steps in the whole run.
        variables: The trainable variables.
        decay: How the learning rate falls to zero after the warm-up.
        epsilon: Adam's epsilon.
    """
    schedule = WarmupDecay(recipe, steps, decay)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=recipe.weight_decay, epsilon=epsilon)
    optimizer.exclude_from_weight_decay(var_list=[v for v in variables if not _KERNEL.fullmatch(v.name)])
    optimizer.schedule = schedule
    return optimizer
