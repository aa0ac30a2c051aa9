"""AdamW with warm-up and cosine decay."""

from collections.abc import Sequence

import keras

from regraft.task import Recipe

_WARM_UP_SHARE = 0.1


def adamw(recipe: Recipe, steps: int, variables: Sequence[keras.Variable]) -> keras.Optimizer:
    warm_up = max(1, round(_WARM_UP_SHARE * steps))
    schedule = keras.optimizers.schedules.CosineDecay(
        # Not from zero, which would waste the first step, and all of a run of one step.
        initial_learning_rate=recipe.learning_rate / warm_up,
        warmup_target=recipe.learning_rate,
        warmup_steps=warm_up,
        decay_steps=max(1, steps - warm_up),
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=recipe.weight_decay)
    optimizer.exclude_from_weight_decay(var_list=[v for v in variables if v.name != "kernel"])
    return optimizer
