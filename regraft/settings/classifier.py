"""Settings that every classifier has, whatever its input."""

from typing import Literal

from regraft.settings.base import Number, Options, Trait, setting
from regraft.settings.training import FitOptions


class ObjectiveOptions(Options):
    HEADING = "Classification"

    class_weights: bool = setting(False, "Weigh each class equally, however rare.")
    target_precision: Number | None = setting(
        None, "Abstain where needed to be right this often, like 0.99.", unset=0, gt=0, lt=1
    )


class HeadOptions(ObjectiveOptions, FitOptions):
    classifier: Literal["auto", "svm", "logistic"] | None = setting(
        None, "Head fitted on frozen features. Default: auto, the best of linear and kernel heads."
    )


class FeatureCacheOptions(Options):
    HEADING = "Retraining"

    feature_cache_gb: Number = setting(
        5, "Size of the cache of frozen features; 0 turns it off.", Trait.INCIDENTAL, ge=0
    )
