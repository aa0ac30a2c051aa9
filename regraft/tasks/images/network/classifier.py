"""Input scaling, backbone, pooling and head, as one Keras model made of stock layers."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from regraft.backbones.vision.base import Architecture, Backbone, KernelShape
from regraft.backbones.vision.families.keras_model import load_keras_weights
from regraft.checkpoints.heads import KERNEL_SCOPE
from regraft.checkpoints.strip import StrippedCheckpoint
from regraft.classification.heads.head import Centres, Head
from regraft.training.memory import allocating_weights
from regraft.training.precision import FLOAT16

_EPSILON = 1e-30  # the scales have a floor already, but Keras needs one


class Network:
    """An image classifier. From RGB pixels of 0 to 255, `model` gives logits and `features` the head's input.

    Always pass `training` to either: a user's model may hold layers like RandomFlip, which default to True.
    """

    def __init__(
        self,
        architecture: Architecture,
        classes: int,
        precision: str = "float32",
        backbone: Backbone | None = None,
    ) -> None:
        """Builds a network with a head of zeros, around a `backbone` or a new one with random weights."""
        self.architecture = architecture
        self.precision = precision = (
            "float32" if precision == FLOAT16 and architecture.traits.overflows_float16 else precision
        )
        spec = architecture.preprocessing
        with allocating_weights():
            self.backbone = backbone or architecture.traits.build(architecture, precision)
        scale = [1 / (255 * std) for std in spec.std]
        offset = [-mean / std for mean, std in zip(spec.mean, spec.std, strict=True)]
        self._scaling = keras.layers.Rescaling(scale=scale, offset=offset, name="scaling")
        self._kernel = _kernel_layers(architecture.kernel) if architecture.kernel else []
        self.head = keras.layers.Dense(classes, kernel_initializer="zeros", name="head")
        pixels = keras.Input((spec.size, spec.size, 3), name="pixels")
        features = self._features_of(pixels)
        if architecture.flips:
            features = (features + self._features_of(ops.flip(pixels, axis=2))) / 2
        self.features = keras.Model(pixels, features, name="features")
        self.model = keras.Model(pixels, self.classify(features), name="classifier")

    def _features_of(self, pixels: Any) -> Any:
        if self.architecture.joined_blocks:
            # Keras names a process's first such operation "layer_norm", which is a layer of CLIP's too.
            ops.layer_normalization(keras.Input((1,)))
            return self._run_to_end(self._run_stem(self._scaled(pixels)), 0, [])
        return self.pool(self._run_backbone(pixels))

    @classmethod
    def pretrained(
        cls, architecture: Architecture, backbone: str, classes: int, precision: str = "float32"
    ) -> "Network":
        """Builds a network with the weights in the folder `backbone`, and a head of zeros."""
        network = cls(architecture, classes, precision)
        stripped = StrippedCheckpoint.read(backbone)
        path = f"{backbone}/{stripped.checkpoint}"
        if stripped.network:
            # An earlier Regraft model. Its file holds the scaling and pooling too, in its own layout.
            earlier = Architecture.model_validate(stripped.network)
            stored = architecture.model_copy(
                update={"joined_blocks": earlier.joined_blocks, "flips": earlier.flips}
            )
            load_keras_weights(cls(stored, classes, precision, network.backbone).features, path)
        else:
            architecture.traits.load_weights(network.backbone, architecture, path)
        return network

    def without_flips(self) -> "Network":
        architecture = self.architecture.model_copy(update={"flips": False})
        single = Network(architecture, self.head.units, self.precision, self.backbone)
        single.set_head(self.get_head())
        return single

    def with_head(self, head: Head) -> "Network":
        """Returns a network with this backbone and a head of any shape."""
        architecture = self.architecture.model_copy(update={"kernel": kernel_shape(head)})
        is_alike = architecture == self.architecture
        network = self if is_alike else Network(architecture, self.head.units, self.precision, self.backbone)
        network.set_head(head)
        return network

    def float32_copy(self) -> "Network":
        copy = Network(self.architecture, self.head.units)
        copy.model.set_weights(self.model.get_weights())
        for layer in copy.model._flatten_layers():
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # it computes with a copy of its weights
        return copy

    def classify(self, features: Any) -> Any:
        """Computes logits from features."""
        return self.head(self.head_input(features))

    def head_input(self, features: Any) -> Any:
        """Computes what the last layer takes: the features, their similarities to some centres, or both."""
        if not (shape := self.architecture.kernel):
            return features
        read = features
        if shape.inputs < features.shape[-1]:
            read = features[:, : shape.inputs] if shape.lower else features[:, -shape.inputs :]
        for layer in self._kernel:
            read = layer(read)
        return ops.concatenate([features, read], axis=-1) if shape.lower else read

    def last_block(self, features: Any) -> Any:
        """Returns the last block's part of a batch of features."""
        return features[:, -(features.shape[-1] // (len(self.architecture.joined_blocks) + 1)) :]

    def get_head(self) -> Head:
        kernel, bias = self.head.get_weights()
        if not (shape := self.architecture.kernel):
            return Head(kernel, bias)
        (mean, variance), _, (directions, _) = (layer.get_weights() for layer in self._kernel)
        return Head(kernel, bias, Centres(mean, np.sqrt(variance), directions, shape.lower))

    def set_head(self, head: Head) -> None:
        """Sets the head's weights. Its centres, if any, must be of the architecture's shape."""
        if centres := head.centres:
            standardise, _, compare = self._kernel
            standardise.set_weights([centres.mean, np.square(centres.scale)])
            compare.set_weights([centres.directions, -np.ones(compare.units)])
        unread = self.head.kernel.shape[0] - len(head.kernel)
        self.head.set_weights([np.pad(head.kernel, ((unread, 0), (0, 0))), head.bias])

    def _scaled(self, pixels: Any) -> Any:
        scaled = self._scaling(pixels)
        return ops.flip(scaled, axis=-1) if self.architecture.preprocessing.bgr else scaled

    def _run_backbone(self, pixels: Any, **arguments: bool) -> Any:
        # Some backbones take their input in a dictionary.
        like = getattr(self.backbone.model, "input", pixels)
        return self.backbone.model(keras.tree.pack_sequence_as(like, [self._scaled(pixels)]), **arguments)

    def feature_map(self, pixels: tf.Tensor) -> tf.Tensor:
        """Computes the backbone's output, before it is pooled."""
        return tf.cast(self._run_backbone(pixels, training=False), tf.float32)

    def pool(self, outputs: Any) -> Any:
        """Reduces the backbone's output to features."""
        for layer in self.backbone.pooler:
            outputs = layer(outputs)
        return self._pool(outputs)

    def _pool(self, outputs: Any) -> Any:
        return self.architecture.traits.pool(ops.cast(outputs, "float32"), self.architecture.config)

    def _run_stem(self, scaled: Any) -> Any:
        for layer in self.backbone.stem:
            scaled = layer(scaled)
        return scaled

    def _run_blocks(self, tokens: Any, start: int, stop: int | None, pooled: list[Any]) -> Any:
        """Runs some of a transformer's blocks, and adds the features of the joined ones to `pooled`."""
        for number, (layer,) in enumerate(self.backbone.blocks[start:stop], start + 1):
            tokens = self.architecture.traits.run_block(layer, tokens)
            if number in self.architecture.joined_blocks:
                # Without the final norm's weights, which fine-tuning changes and a head can stand in for.
                pooled.append(self._pool(ops.layer_normalization(ops.cast(tokens, "float32"), epsilon=1e-6)))
        return tokens

    def _run_to_end(self, tokens: Any, start: int, pooled: list[Any]) -> Any:
        last = self.pool(self.backbone.norm(self._run_blocks(tokens, start, None, pooled)))
        return ops.concatenate([*pooled, last], axis=-1) if pooled else last

    def lower_layers(self, top_blocks: int) -> list[keras.Layer]:
        """Lists the layers under the top blocks."""
        blocks = self.backbone.blocks[:-top_blocks]
        return [*self.backbone.stem, *(layer for block in blocks for layer in block)]

    def pooled_rows(self, top_blocks: int) -> int:
        """Counts the rows, each as wide as a token, that the features of the joined lower blocks fill."""
        joined = self.architecture.joined_blocks
        width = self.features.output_shape[-1]
        lower = sum(number <= self.architecture.blocks - top_blocks for number in joined)
        return (
            lower * width // (len(joined) + 1) // self.architecture.traits.token_shape(self.architecture)[1]
        )

    def run_lower_blocks(self, pixels: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """Computes all that the top blocks and the head need: the pooled rows, and then the tokens."""
        pooled: list[tf.Tensor] = []
        tokens = self._run_blocks(self._run_stem(self._scaling(pixels)), 0, -top_blocks, pooled)
        width = tokens.shape[-1]
        rows = [tf.reshape(vectors, (-1, vectors.shape[-1] // width, width)) for vectors in pooled]
        return tf.concat([*rows, tf.cast(tokens, tf.float32)], axis=1)

    def run_top_blocks(self, rows: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """Computes features from the lower blocks' output, of which any patch tokens may be left out."""
        rows = tf.cast(rows, tf.float32)
        count = self.pooled_rows(top_blocks)
        pooled = [tf.reshape(rows[:, :count], (-1, count * rows.shape[-1]))] if count else []
        return self._run_to_end(rows[:, count:], self.architecture.blocks - top_blocks, pooled)

    def run_on_patches(self, pixels: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
        """Computes features from only some tokens of each image, whose numbers `kept` has."""
        tokens = self._run_stem(self._scaled(pixels))
        return self._run_to_end(tf.gather(tokens, kept, batch_dims=1), 0, [])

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


def kernel_shape(head: Head) -> KernelShape | None:
    if not (centres := head.centres):
        return None
    return KernelShape(inputs=len(centres.mean), centres=centres.directions.shape[1], lower=centres.lower)


def _kernel_layers(shape: KernelShape) -> list[keras.Layer]:
    """Builds the layers that compute `Centres.similarities`. Training never changes them."""
    return [
        keras.layers.BatchNormalization(
            center=False, scale=False, epsilon=_EPSILON, trainable=False, name=f"{KERNEL_SCOPE}standardise"
        ),
        keras.layers.UnitNormalization(name=f"{KERNEL_SCOPE}normalise"),
        keras.layers.Dense(
            shape.centres,
            "exponential",
            kernel_initializer="zeros",
            trainable=False,
            name=f"{KERNEL_SCOPE}centres",
        ),
    ]
