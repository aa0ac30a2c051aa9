"""The bases of the families from timm and Transformers, and how those libraries prepare an image."""

import importlib
import os
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.backbones.vision.base import Architecture, Backbone, Family, check_weights_match
from regraft.backbones.vision.families._loader import StrictLoader
from regraft.backbones.vision.spec import Preprocessing
from regraft.checkpoints import locate
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.errors import RegraftError, join_first

# Tensors that no forward pass uses, or that only count up; and weights that are derived from others.
_UNUSED_TENSORS = ("num_batches_tracked", "mask_token", "position_ids", "relative_position_index")
_DERIVED_WEIGHTS = ("interpolated_position_embeddings", "position_ids")
# What changes only training, or the head.
_HARMLESS = {"num_classes", "drop_rate", "drop_path_rate"}
_FILTERS: dict[int, Any] = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers, which Transformers stores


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
        size = architecture.preprocessing.size
        arguments = self.backbone_arguments(architecture.config)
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
        if match := re.match(pattern, layer.name):
            current = stages.setdefault(match[1], [])
        current.append(layer)
    return stages.pop(""), list(stages.values())


class TimmFamily(PyTorchFamily):
    """A family from timm. `architectures` has its names, each with the sizes that `model_args` may change."""

    architectures: Mapping[str, Mapping[str, Any]]
    supported: Mapping[str, Sequence[Any]] = {"global_pool": ["avg", ""], "in_chans": [3]}
    smallest_size = 32

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        if (name := str(config.get("architecture"))) not in self.architectures:
            return None
        known = self.architectures[name]
        stated = config.get("model_args") or {}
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
            preprocessing=timm_preprocessing(config),
            smallest_size=self.smallest_size,
        )

    def sizes(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Converts timm's arguments to what the architecture stores."""
        return arguments


def timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    stored = config.get("pretrained_cfg", config)
    size = stored["input_size"][-1]
    crop = stored["crop_pct"]
    fields = {key: stored[key] for key in ("interpolation", "mean", "std")}
    squeezed = stored.get("crop_mode") == "squash"
    return Preprocessing(size=size, crop=crop, margin="round", squeezed=squeezed, **fields)


def read_processor(folder: str, source: str, scaling: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """Reads the image processor's settings. Transformers otherwise assumes `scaling` and `defaults`."""
    nested = locate.read_json(folder, locate.PROCESSOR).get("image_processor")
    if not (processor := nested or locate.read_json(folder, locate.PREPROCESSOR)):
        raise RegraftError(
            f"The model {source} has no {locate.PREPROCESSOR}, so its input scaling is unknown.\n"
            "Save its image processor into the same folder."
        )
    return {f"image_{key}": value for key, value in scaling.items()} | defaults | processor


def side_of(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def processor_preprocessing(processor: dict[str, Any]) -> Preprocessing:
    stated = processor["size"]
    crops = processor["do_center_crop"]
    resized = side_of(stated)
    size = side_of(processor["crop_size"]) if crops else resized
    is_square = (
        not stated.get("shortest_edge") if isinstance(stated, dict) else processor["default_to_square"]
    )
    # Another rescaling is folded into the mean and deviation.
    unit = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    normalised = processor.get("do_normalize", True)
    return Preprocessing(
        size=size,
        crop=min(size / resized, 1.0) if crops else None,
        squeezed=bool(crops and is_square),
        interpolation=_FILTERS[processor["resample"]],
        mean=[value / unit for value in (processor["image_mean"] if normalised else [0] * 3)],
        std=[value / unit for value in (processor["image_std"] if normalised else [1] * 3)],
    )
