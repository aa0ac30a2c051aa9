"""Settings of the training loop. Those left unset come from the recipe for the model and the device."""

from typing import Literal, Self

import pydantic

from regraft import clock
from regraft.settings.base import Number, Options, Seed, Text, Trait, Whole, setting

# Whoever gives one of these wants the network trained, and as they say.
RECIPE_SETTINGS = ("epochs", "batch_size", "learning_rate", "weight_decay", "patience", "trainable_blocks")


class FitOptions(Options):
    """For fitting a head, and for the training loop."""

    HEADING = "Training"

    seed: Seed = setting(
        0, "Seeds initial weights, example order and augmentation.", steps=["fit_classifier", "fine_tune"]
    )
    measure: str | None = setting(
        None,
        "Chooses the head and the epoch, and the gate judges by it: accuracy, balanced-accuracy or macro-f1; "
        "with several labels, macro-f1, micro-f1 or mean-average-precision. Default: the first; with "
        "--class-weights and one label, balanced-accuracy; for entities, micro-f1; for questions, f1.",
        steps=["check_inputs", "extract_features", "fit_classifier", "fine_tune"],
    )
    time_limit: Text | None = setting(
        None,
        "End the whole run within this time, like 90s, 10m or 2h. Downloads and a cloud's queue are apart.",
        Trait.COMMON,
        steps=["check_inputs", "extract_features", "fit_classifier", "fine_tune"],
    )

    @pydantic.field_validator("time_limit")
    @classmethod
    def _is_a_duration(cls, duration: str | None) -> str | None:
        if not clock.seconds_in(duration):
            raise ValueError("should be a time with its unit, like 90s, 10m or 2h")
        return duration

    @property
    def seconds(self) -> float:
        return clock.seconds_in(self.time_limit)

    def within(self, seconds: float) -> Self:
        """Returns a copy for a part of the run, which has only so much of any limit."""
        return self.model_copy(update={"time_limit": self.time_limit and f"{max(seconds, 1):.0f}s"})


class PrecisionOptions(Options):
    HEADING = "Training"

    precision: Literal["mixed", "float32"] = setting(
        "mixed",
        "On a GPU: compute in 16 bits where that is safe, or all in float32.",
        Trait.LOADING,
        steps=["extract_features", "fine_tune", "evaluate", "promote", "batch_predict"],
    )


class LoopOptions(PrecisionOptions, FitOptions):
    preset: Literal["default", "fast"] = setting(
        "default", "fast: smaller input, fewer epochs.", Trait.COMMON, steps=["check_inputs", "fine_tune"]
    )
    epochs: Whole | None = setting(
        None, "The most epochs to train for.", Trait.COMMON, steps=["fine_tune"], unset=0, gt=0, le=100_000
    )
    batch_size: Whole | None = setting(
        None, "Examples per step, over all devices.", steps=["fine_tune"], unset=0, gt=0, le=65_536
    )
    learning_rate: Number | None = setting(None, "Peak learning rate.", steps=["fine_tune"], unset=0, gt=0)
    accumulation_steps: Whole = setting(
        1,
        "Accumulate gradients over this many parts of each batch, to save memory.",
        steps=["fine_tune"],
        gt=0,
        le=1024,
    )
    warmup_proportion: Number = setting(
        0.1, "Share of the steps spent on warm-up.", steps=["fine_tune"], ge=0, le=1
    )
    weight_decay: Number | None = setting(
        None, "AdamW's weight decay, which skips biases and norms.", steps=["fine_tune"], unset=-1, ge=0
    )
    patience: Whole | None = setting(
        None,
        "Stop early only after this many epochs without a gain.",
        steps=["fine_tune"],
        unset=0,
        gt=0,
        le=100_000,
    )
    trainable_blocks: Whole | None = setting(
        None,
        "Train only this many blocks, counted from the top.",
        steps=["check_inputs", "fine_tune"],
        unset=0,
        gt=0,
        le=1000,
    )

    def names_recipe(self) -> bool:
        return any(getattr(self, name) is not None for name in RECIPE_SETTINGS)
