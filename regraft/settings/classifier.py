"""Settings that every classifier has, whatever its input."""

from typing import Literal

import pydantic

from regraft.settings.base import Number, Patterns, Trait, setting
from regraft.settings.training import FitOptions

SEARCHED = ("model", "mode", "ngrams", "size", "view")


def search_of(choices: set[str]) -> str:
    return ",".join(choice for choice in SEARCHED if choice in choices) or "none"


class ClassifierOptions(FitOptions):
    HEADING = "Classification"

    class_weights: bool = setting(
        False,
        "Weigh each class equally, however rare.",
        steps=["extract_features", "fit_classifier", "fine_tune"],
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
        steps=["check_inputs", "extract_features", "fit_classifier"],
    )
    search: Patterns | None = setting(
        None,
        f"What a run chooses by measuring: none, or some of {','.join(SEARCHED)}. A run's default is "
        "whatever no flag names.",
        steps=["check_inputs", "extract_features", "fit_classifier", "fine_tune"],
    )
    feature_cache_gb: Number = setting(
        5,
        "Size of the cache of frozen features; 0 turns it off.",
        Trait.INCIDENTAL,
        steps=["extract_features", "evaluate", "promote"],
        ge=0,
    )

    @pydantic.field_validator("search")
    @classmethod
    def _names_choices(cls, search: str | None) -> str | None:
        if search not in (None, "none") and not set(str(search).split(",")) <= set(SEARCHED):
            raise ValueError(f"should be none, or some of {','.join(SEARCHED)}")
        return search

    def searches(self, *choices: str) -> bool:
        return set(choices) <= set((self.search or "").split(","))

    def tries_ngrams(self) -> bool:
        """Tells whether a head may read them, which one that the user named does not."""
        return self.searches("ngrams") and self.classifier == "auto"
