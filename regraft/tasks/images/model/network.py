"""Input scaling, backbone, pooling and head, as one Keras model made of stock layers."""

import tempfile
import zipfile
from typing import Any

import keras
import tensorflow as tf

from regraft.backbones.vision import keras_models, slim
from regraft.backbones.vision.base import Backbone
from regraft.backbones.vision.spec import APPLICATION, KERAS, Architecture
from regraft.checkpoints.strip import StrippedCheckpoint


class Network:
    """An image classifier. From RGB pixels of 0 to 255, `model` gives logits and `features` their input."""

    def __init__(self, architecture: Architecture, classes: int, precision: str = "float32") -> None:
        self.architecture = architecture
        spec = architecture.preprocessing
        builder = keras_models if architecture.family in (APPLICATION, KERAS) else _hub_models()
        self.backbone: Backbone = builder.build(architecture, precision)
        self._scaling = keras.layers.Rescaling(
            scale=[1 / (255 * std) for std in spec.std],
            offset=[-mean / std for mean, std in zip(spec.mean, spec.std, strict=True)],
            name="scaling",
        )
        self.head = keras.layers.Dense(classes, kernel_initializer="zeros", name="head")
        pixels = keras.Input((spec.size, spec.size, 3), name="pixels")
        scaled = keras.ops.flip(self._scaling(pixels), axis=-1) if spec.bgr else self._scaling(pixels)
        # Some backbones take their input in a dictionary.
        inputs = keras.tree.pack_sequence_as(getattr(self.backbone.model, "input", pixels), [scaled])
        features = self._pool(self.backbone.model(inputs))
        self.features = keras.Model(pixels, features, name="features")
        self.model = keras.Model(pixels, self.head(features), name="classifier")

    @classmethod
    def pretrained(
        cls, architecture: Architecture, backbone: str, classes: int, precision: str = "float32"
    ) -> "Network":
        network = cls(architecture, classes, precision)
        stripped = StrippedCheckpoint.read(backbone)
        path = f"{backbone}/{stripped.checkpoint}"
        if stripped.format == "keras":
            # An earlier Regraft model holds its scaling and pooling too.
            load_weights(network.features if stripped.network else network.backbone.model, path)
        elif stripped.format == "tensorflow":
            slim.load_weights(network.backbone, architecture.config["name"], path)
        else:
            _hub_models().load_weights(network.backbone, architecture, backbone)
        return network

    def _pool(self, outputs: Any) -> Any:
        outputs = keras.ops.cast(outputs, "float32")
        if not self.architecture.is_transformer:
            inner = tuple(range(1, len(outputs.shape) - 1))
            return keras.ops.mean(outputs, axis=inner) if inner else outputs
        # The mean patch token adds to what the class token knows.
        return keras.ops.concatenate([outputs[:, 0], keras.ops.mean(outputs[:, 1:], axis=1)], axis=-1)

    def lower_layers(self, top_blocks: int) -> list[keras.Layer]:
        """Lists the layers under the top blocks."""
        return [
            *self.backbone.stem,
            *(layer for block in self.backbone.blocks[:-top_blocks] for layer in block),
        ]

    def run_lower_blocks(self, pixels: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """Computes the tokens that enter the top blocks."""
        tokens = self._scaling(pixels)
        for layer in self.lower_layers(top_blocks):
            tokens = layer(tokens)
        return tf.cast(tokens, tf.float32)

    def run_top_blocks(self, tokens: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """Computes features from the lower blocks' prefix tokens and any number of their patch tokens."""
        tokens = tf.cast(tokens, tf.float32)
        for (layer,) in self.backbone.blocks[-top_blocks:]:
            tokens = layer(tokens)
        assert self.backbone.norm is not None
        return self._pool(self.backbone.norm(tokens))

    def scale_logits(self, factor: float) -> None:
        self.head.set_weights([weight * factor for weight in self.head.get_weights()])

    def batch_norms(self) -> list[keras.Layer]:
        layers = self.backbone.model._flatten_layers()
        return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]

    def freeze_for_fine_tuning(self, top_blocks: int) -> None:
        """Freezes all under the top blocks, and every BatchNorm.

        The stem stays frozen always: keras-hub does not save DINOv2's trained position embeddings.
        BatchNorm is frozen layer by layer, which keeps it on its stored statistics however it is called.
        """
        for layer in [*self.lower_layers(top_blocks), *self.batch_norms()]:
            layer.trainable = False


def load_weights(model: keras.Model, path: str) -> None:
    """From a .keras file. Keras would seek about inside the archive, which takes ten times as long."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        model.load_weights(archive.extract("model.weights.h5", scratch))


def _hub_models() -> Any:
    """keras-hub takes seconds to import, which the other families need not pay."""
    from regraft.backbones.vision import hub_models

    return hub_models
