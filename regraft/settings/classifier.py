"""Settings that every classifier has, whatever its input."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from regraft.settings.base import Number, Options, PathText, Patterns, Trait, setting
from regraft.settings.training import FitOptions
from regraft.storage import frames

SEARCHED = ("model", "mode", "ngrams", "size", "view")
_CLASS_TARGET = re.compile(r"\s*(.+?)\s*=\s*(0?\.\d*[1-9]\d*)\s*(?:,|$)")


def _as_pairs(value: object) -> object:
    return [f"{name}={target}" for name, target in value.items()] if isinstance(value, dict) else value


def _as_file(classes: object) -> object:
    """Writes a list of names, or a dictionary of their descriptions, as --classes takes it."""
    if isinstance(classes, Mapping):
        classes = [f"{name}: {description or ''}" for name, description in classes.items()]
    if isinstance(classes, str | bytes) or not isinstance(classes, Iterable):
        return classes
    text = "".join(f"{' '.join(str(line).splitlines())}\n" for line in classes)
    return frames.as_file("classes.txt", lambda path: Path(path).write_text(text, "utf-8"))


def search_of(choices: set[str]) -> str:
    return ",".join(choice for choice in SEARCHED if choice in choices) or "none"


class TargetOptions(Options):
    HEADING = "Classification"

    target_precision: Number | None = setting(
        None,
        "Abstain where needed to be right this often, like 0.99.",
        steps=["fit_classifier", "fine_tune"],
        unset=0,
        gt=0,
        lt=1,
    )
    class_precision: Annotated[Patterns, pydantic.BeforeValidator(_as_pairs)] | None = setting(
        None,
        "A target of its own for one class's answers, like fraud=0.99.",
        Trait.REPEATED,
        steps=["check_inputs", "fit_classifier", "fine_tune"],
    )

    @pydantic.field_validator("class_precision")
    @classmethod
    def _names_with_targets(cls, targets: str | None) -> str | None:
        if targets is not None and (not targets or _CLASS_TARGET.sub("", targets)):
            raise ValueError("should be a class and a precision between 0 and 1, like fraud=0.99")
        return targets

    def class_targets(self) -> dict[str, float]:
        return {name: float(target) for name, target in _CLASS_TARGET.findall(self.class_precision or "")}


class LimitOptions(Options):
    """Limits on the chosen model in ONNX."""

    HEADING = "Classification"

    max_latency_ms: Number | None = setting(
        None,
        "Choose a model that takes at most this for one input on one thread, in ONNX. It may be in int8.",
        steps=["check_inputs", "extract_features", "fit_classifier", "fine_tune", "evaluate"],
        unset=0,
        gt=0,
    )
    max_size_mb: Number | None = setting(
        None,
        "Choose a model whose ONNX file has at most this size. It may be in int8.",
        steps=["check_inputs", "extract_features", "fit_classifier", "fine_tune", "evaluate"],
        unset=0,
        gt=0,
    )

    @property
    def has_limits(self) -> bool:
        return bool(self.max_latency_ms or self.max_size_mb)

    @property
    def export_seconds(self) -> float:
        """What a run keeps of its time limit for converting the model."""
        return 90 * self.has_limits


class ClassifierOptions(LimitOptions, TargetOptions, FitOptions):
    HEADING = "Classification"

    classes: Annotated[PathText, pydantic.BeforeValidator(_as_file)] | None = setting(
        None,
        "A file with a class on each line, as name or name: description. DATA then needs few labels or none.",
        Trait.FILE,
        steps=["check_inputs"],
    )
    class_weights: bool = setting(
        False,
        "Weigh each class equally, however rare.",
        steps=["extract_features", "fit_classifier", "fine_tune"],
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
