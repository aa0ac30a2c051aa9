"""The base of the vision transformers. A family's name is its `model_type` in Transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families._pytorch import (
    PyTorchFamily,
    processor_preprocessing,
    read_processor,
)
from regraft.backbones.vision.spec import SCALINGS

_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size")
_LABEL_KEYS = ("id2label", "label2id", "_name_or_path")
# Dropout is left off: every replica would draw the same mask.
_NO_DROPOUT = dict.fromkeys(
    ("hidden_dropout_prob", "attention_probs_dropout_prob", "attention_dropout", "drop_path_rate"), 0.0
)


class TransformerFamily(PyTorchFamily):
    """The `default_` attributes are what Transformers assumes where a checkpoint's files are silent."""

    default_config: Mapping[str, Any] = {}
    default_scaling: Mapping[str, Any] = SCALINGS["minus-one-to-one"]
    default_resample = 3
    default_center_crop = False
    default_to_square = True
    supported: Mapping[str, Sequence[Any]] = {"hidden_act": ["gelu"], "num_channels": [3]}
    cpu_learning_rate = 7e-5
    gpu_learning_rate = 3e-5
    resizable_after_training = False  # it keeps only the position embeddings of its own size
    stateful = False
    xla_on_cpu = True
    caches_activations = True

    def backbone_config(self, config: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the part of config.json that describes the backbone, if it is of this family."""
        if config.get("model_type") != self.name:
            return None
        return {k: v for k, v in config.items() if k not in _LABEL_KEYS} | {k: int(config[k]) for k in _SIZES}

    def match_config(self, config: dict[str, Any], folder: str, source: str) -> Architecture | None:
        if (backbone := self.backbone_config(config)) is None:
            return None
        self.refuse_variants(backbone, source)
        processor = read_processor(
            folder,
            source,
            self.default_scaling,
            resample=self.default_resample,
            do_center_crop=self.default_center_crop,
            default_to_square=self.default_to_square,
        )
        return Architecture(
            family=self.name, config=backbone, preprocessing=processor_preprocessing(processor)
        )

    def backbone_arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        return super().backbone_arguments({**self.default_config, **config, **_NO_DROPOUT})

    def pool(self, outputs: Any, config: dict[str, Any]) -> Any:
        """Joins the class token and the mean patch token, which adds to what the class token holds."""
        from keras import ops

        patches = outputs[:, self.prefix_tokens(config) :]
        return ops.concatenate([outputs[:, 0], ops.mean(patches, axis=1)], axis=-1)

    def prefix_tokens(self, config: dict[str, Any]) -> int:
        return 1

    def num_blocks(self, config: dict[str, Any]) -> int:
        return int(config["num_hidden_layers"])

    def patch_size(self, config: dict[str, Any]) -> int:
        return config["patch_size"]

    def token_shape(self, architecture: Architecture) -> tuple[int, ...]:
        patches = (architecture.preprocessing.size // self.patch_size(architecture.config)) ** 2
        return architecture.prefix_tokens + patches, architecture.config["hidden_size"]

    def largest_activation(self, architecture: Architecture) -> int:
        """Returns the size of the attention scores, or of the feed-forward layer if there are few tokens."""
        tokens, width = self.token_shape(architecture)
        return tokens * max(architecture.config["num_attention_heads"] * tokens, 4 * width)


def resized_positions(tensor: np.ndarray, architecture: Architecture) -> np.ndarray:
    """Interpolates position embeddings, with or without a batch axis, to the architecture's image size."""
    import keras

    patch = architecture.config["patch_size"]
    prefix = architecture.prefix_tokens
    old = architecture.config["image_size"] // patch
    new = architecture.preprocessing.size // patch
    if old == new:
        return tensor
    table = tensor.reshape(prefix + old * old, tensor.shape[-1])
    grid = keras.ops.image.resize(table[prefix:].reshape(1, old, old, -1), (new, new), "bicubic")
    table = np.concatenate([table[:prefix], np.reshape(grid, (new * new, -1))])
    return table.reshape(*tensor.shape[:-2], *table.shape)
