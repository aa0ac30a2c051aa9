"""The groups of settings that several tasks share. Each task's own lie in its folder.

Flags, settings files and the components' parameters all follow from these declarations.
"""

from regraft.settings.classifier import ClassifierOptions
from regraft.settings.data import (
    EncodingOptions,
    HeldOutOptions,
    LabelMapOptions,
    ListOptions,
    RecordOptions,
    TableOptions,
    TextColumnOptions,
)
from regraft.settings.gate import GateOptions
from regraft.settings.model import CheckpointOptions, EncoderOptions, KerasOptions, ModelOptions, StripOptions
from regraft.settings.training import LoopOptions

__all__ = [
    "CheckpointOptions",
    "ClassifierOptions",
    "CommonSettings",
    "EncoderOptions",
    "GateOptions",
    "KerasOptions",
    "LabelMapOptions",
    "ListOptions",
    "LoopOptions",
    "RecordOptions",
    "TableOptions",
    "TextColumnOptions",
]


class CommonSettings(StripOptions, EncodingOptions, RecordOptions, HeldOutOptions, ModelOptions, LoopOptions):
    """The settings that every task has. A task's class derives from this, after any other group."""

    def following_defaults(self) -> dict[str, object]:
        """Returns the defaults that follow from which other settings were given."""
        return {}

    def unnamed(self) -> set[str]:
        """Returns which of "model" and "mode" the user left to the run."""
        named = {"model": self.model, "mode": "mode" in self.model_fields_set or self.names_recipe()}
        return {choice for choice, is_named in named.items() if not is_named}
