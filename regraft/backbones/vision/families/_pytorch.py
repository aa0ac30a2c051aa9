"""The base of the families whose checkpoints come from timm or Transformers."""

import importlib
import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.backbones.vision.base import Architecture, Backbone, Family, check_weights_match
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.checkpoints import locate
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError

# Tensors that no forward pass uses, or that only count up; and weights that are derived from others.
_UNUSED_TENSORS = ("num_batches_tracked", "mask_token", "position_ids", "relative_position_index")
_DERIVED_WEIGHTS = ("interpolated_position_embeddings", "position_ids")


class PyTorchFamily(Family):
    """Builds and loads with keras-hub's `converter`, unless `build` and `port_weights` are overridden.

    Attributes:
        converter: A module under keras_hub.src.utils.
        scopes: What may precede its tensors' names, besides the family's name.
        other_parts: A pattern for how the tensors begin that strip keeps, but that are not the backbone's.
        supported: The values that it builds for some keys of config.json. The first is the library's default.
    """

    converter: str
    scopes: Sequence[str] = ()
    other_parts = "(?!)"
    supported: Mapping[str, Sequence[Any]] = {}
    self_describing = True

    @abstractmethod
    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        """Does the work of `match`, given config.json. `source` names the model in errors."""

    @abstractmethod
    def split_layers(self, model: Any) -> Backbone:
        """Divides the built network into its stem, blocks, final norm and pooler."""

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        """Converts config.json to the arguments of keras-hub's backbone."""
        return self.import_converter().convert_backbone_config(config)

    def backbone_class(self) -> Any:
        return self.import_converter().backbone_cls

    def port_weights(self, backbone: Backbone, loader: StrictLoader, config: dict[str, Any]) -> None:
        self.import_converter().convert_weights(backbone.model, loader, config)

    def adapt_tensor(self, name: str, tensor: np.ndarray, architecture: Architecture) -> np.ndarray:
        """Changes a stored tensor before it is ported."""
        return tensor

    def refuse_variants(self, config: dict[str, Any], source: str) -> None:
        for key, values in self.supported.items():
            if config.get(key, values[0]) not in values:
                raise RegraftError(
                    f"The model {source} has {key} = {config[key]!r}, and Regraft builds only "
                    f"{' or '.join(map(repr, values))}.\nUse one like {self.listing.example}."
                )

    def match(self, folder: str, stripped: StrippedCheckpoint) -> Architecture | None:
        return self.match_folder(folder, stripped.source) if stripped.format == "safetensors" else None

    def match_folder(self, folder: str, source: str) -> Architecture | None:
        if not (config := locate.read_json(folder, locate.CONFIG)):
            raise RegraftError(f"The model {source} lacks {locate.CONFIG}. Copy its whole folder.")
        try:
            return self.match_config(config, folder, source)
        except (KeyError, TypeError, ValueError) as error:
            raise RegraftError(
                f"{source}/{locate.CONFIG}: {error} is missing or invalid.\n"
                "Save it again with its own library."
            ) from None

    def build(self, architecture: Architecture, precision: str) -> Backbone:
        size, arguments = architecture.preprocessing.size, self.backbone_arguments(architecture.config)
        arguments |= {"image_shape": (size, size, 3), "dtype": precision}
        return self.split_layers(self.backbone_class()(**arguments))

    def load_weights(self, backbone: Backbone, architecture: Architecture, path: str) -> None:
        from regraft.checkpoints.safetensors_format import read_tensors

        loader = StrictLoader(
            read_tensors([os.path.join(path, locate.WEIGHTS)], skip=self.other_parts),
            (f"{self.name}.", *self.scopes),
            lambda name, tensor: self.adapt_tensor(name, tensor, architecture),
        )
        self.port_weights(backbone, loader, architecture.config)
        weights = (v for v in backbone.weights if v.name not in _DERIVED_WEIGHTS)
        missing = loader.missing + [v.path for v in weights if id(v) not in loader.seen]
        unused = [name for name in loader.unused if not name.endswith(_UNUSED_TENSORS)]
        check_weights_match(f"its {locate.CONFIG}", list(dict.fromkeys(missing)), loader.misshapen, unused)

    def import_converter(self) -> Any:
        """Imports keras-hub, which takes seconds that the other families need not pay."""
        return importlib.import_module(f"keras_hub.src.utils.{self.converter}")


def by_stage(layers: Sequence[Any], pattern: str) -> tuple[list[Any], list[list[Any]]]:
    """Returns the stem and the stages. A stage begins where the pattern's group changes in the names."""
    stages: dict[str, list[Any]] = {"": []}
    current = stages[""]
    for layer in layers:
        if found := re.match(pattern, layer.name):
            current = stages.setdefault(found[1], [])
        current.append(layer)
    return stages.pop(""), list(stages.values())
