"""Settings of a registry, and of the gate that promotes models in it."""

from typing import Self

import pydantic

from regraft.settings.base import Number, PathText, Trait, flag_of, setting
from regraft.settings.training import PrecisionOptions


class GateOptions(PrecisionOptions):
    HEADING = "Retraining"

    min_score: Number = setting(
        0, "With --registry: a floor for --measure, in points.", Trait.GATE, steps=["promote"], ge=0, le=100
    )
    max_drop: Number | None = setting(
        None,
        "With --registry: points by which a new model may be worse; twice that, than the best. Default: 1, "
        "or up to 3 where the test data is small.",
        Trait.GATE,
        steps=["promote"],
        unset=-1,
        ge=0,
        le=100,
    )

    @pydantic.field_validator("min_score")
    @classmethod
    def _in_points(cls, score: float) -> float:
        if 0 < score <= 1:
            raise ValueError(f"it is in points from 0 to 100. Write {100 * score:g}")
        return score


class RegistryOptions(GateOptions):
    registry: PathText | None = setting(
        None,
        "Keeps versions and promotes the good ones: a folder (local, gs:// or s3://), or vertex://MODEL.",
        Trait.COMMON,
        Trait.GATE,
        Trait.INCIDENTAL,
    )
    max_shrink: Number = setting(
        0.2,
        "With --registry: the share of rows that may go missing.",
        Trait.GATE,
        Trait.INCIDENTAL,
        steps=["check_changes"],
        ge=0,
        le=1,
    )
    fail_on_refusal: bool = setting(
        False,
        "With --registry: once all is written, fail if the gate refused the model.",
        Trait.GATE,
        Trait.INCIDENTAL,
        steps=["conclude"],
    )

    @pydantic.model_validator(mode="after")
    def _has_a_registry(self) -> Self:
        changed = self.model_dump(include=set(self.names_with(Trait.GATE)), exclude_defaults=True)
        if changed and not self.registry:
            raise ValueError(f"{flag_of(next(iter(changed)))} needs --registry.")
        return self
