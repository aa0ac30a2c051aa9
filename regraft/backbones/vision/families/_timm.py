"""The base of the families from timm, whose config.json names an architecture and may change its sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families import _preprocessing
from regraft.backbones.vision.families._pytorch import PyTorchFamily
from regraft.errors import RegraftError, join_first

# What changes only training, or the head.
_HARMLESS = {"num_classes", "drop_rate", "drop_path_rate"}


class TimmFamily(PyTorchFamily):
    """`architectures` has timm's names, each with those of its arguments that `model_args` may change."""

    architectures: Mapping[str, Mapping[str, Any]]
    supported: Mapping[str, Sequence[Any]] = {"global_pool": ["avg", ""], "in_chans": [3]}
    smallest_size = 32

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        if (name := str(config.get("architecture"))) not in self.architectures:
            return None
        known, stated = self.architectures[name], config.get("model_args") or {}
        self.refuse_variants(config | stated, source)
        changed = {key: stated[key] for key in stated.keys() - _HARMLESS - self.supported.keys()}
        if unknown := sorted(changed.keys() - known.keys()):
            raise RegraftError(
                f"The model {source} changes {join_first(unknown)} in model_args, so it cannot be built.\n"
                f"Use timm's own {name}."
            )
        return Architecture(
            family=self.name,
            config={"architecture": name, **self.sizes({**known, **changed})},
            preprocessing=_preprocessing.of_timm(config),
            smallest_size=self.smallest_size,
        )

    def sizes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Converts timm's arguments to what the architecture stores."""
        return arguments
