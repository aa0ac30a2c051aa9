"""Settings that every classifier has, whatever its input."""

from typing import Literal

from regraft.settings.base import Number, Trait, setting
from regraft.settings.training import FitOptions


class ClassifierOptions(FitOptions):
    HEADING = "Classification"

    class_weights: bool = setting(
        False, "Weigh each class equally, however rare.", steps=["fit_classifier", "fine_tune"]
    )
    target_precision: Number | None = setting(
        None,
        "Abstain where needed to be right this often, like 0.99.",
        steps=["fit_classifier", "fine_tune"],
        unset=0,
        gt=0,
        lt=1,
    )
    classifier: Literal["auto", "svm", "logistic"] | None = setting(
        None,
        "Head fitted on frozen features. Default: auto, the best of linear and kernel heads.",
        steps=["extract_features", "fit_classifier"],
    )
    feature_cache_gb: Number = setting(
        5,
        "Size of the cache of frozen features; 0 turns it off.",
        Trait.INCIDENTAL,
        steps=["extract_features", "evaluate", "promote"],
        ge=0,
    )
