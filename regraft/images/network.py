"""Input scaling, backbone, pooling and head, as one Keras model made of stock layers."""

import tempfile
import threading
import zipfile
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from regraft.checkpoints.strip import Backbone
from regraft.images import keras_bodies, slim
from regraft.images.architecture import APPLICATION, KERAS, Architecture
from regraft.images.body import Body
from regraft.parallel import ordered_map
from regraft.training.devices import has_gpu

# Below this many images, compiling takes longer than it saves.
_XLA_PAYS_FROM = 200


class Network:
    """`model` takes RGB pixels from 0 to 255 and gives logits."""

    def __init__(self, architecture: Architecture, classes: int, precision: str = "float32") -> None:
        self.architecture = architecture
        spec = architecture.preprocessing
        builder = keras_bodies if architecture.family in (APPLICATION, KERAS) else _hub_bodies()
        self.body: Body = builder.build(architecture, precision)
        self._scaling = keras.layers.Rescaling(
            scale=[1 / (255 * std) for std in spec.std],
            offset=[-mean / std for mean, std in zip(spec.mean, spec.std, strict=True)],
            name="scaling",
        )
        self.head = keras.layers.Dense(classes, kernel_initializer="zeros", name="head")
        pixels = keras.Input((spec.size, spec.size, 3), name="pixels")
        scaled = keras.ops.flip(self._scaling(pixels), axis=-1) if spec.bgr else self._scaling(pixels)
        # Some backbones take their input in a dictionary.
        inputs = keras.tree.pack_sequence_as(getattr(self.body.model, "input", pixels), [scaled])
        features = self._pool(self.body.model(inputs))
        self.features = keras.Model(pixels, features, name="features")
        self.model = keras.Model(pixels, self.head(features), name="classifier")

    @classmethod
    def pretrained(
        cls, architecture: Architecture, backbone: str, classes: int, precision: str = "float32"
    ) -> "Network":
        network = cls(architecture, classes, precision)
        stripped = Backbone.read(backbone)
        path = f"{backbone}/{stripped.checkpoint}"
        if stripped.format == "keras":
            # An earlier Regraft model holds its scaling and pooling too.
            load_weights(network.features if stripped.network else network.body.model, path)
        elif stripped.format == "tensorflow":
            slim.fill(network.body, architecture.config["name"], path)
        else:
            _hub_bodies().fill(network.body, architecture, backbone)
        return network

    def _pool(self, outputs: Any) -> Any:
        outputs = keras.ops.cast(outputs, "float32")
        if not self.architecture.is_transformer:
            inner = tuple(range(1, len(outputs.shape) - 1))
            return keras.ops.mean(outputs, axis=inner) if inner else outputs
        # The mean patch token adds to what the class token knows.
        return keras.ops.concatenate([outputs[:, 0], keras.ops.mean(outputs[:, 1:], axis=1)], axis=-1)

    def trunk_layers(self, top_blocks: int) -> list[keras.Layer]:
        """The layers under the top blocks."""
        return [*self.body.stem, *(layer for block in self.body.blocks[:-top_blocks] for layer in block)]

    def trunk(self, pixels: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """A transformer's tokens under its top blocks."""
        tokens = self._scaling(pixels)
        for layer in self.trunk_layers(top_blocks):
            tokens = layer(tokens)
        return tf.cast(tokens, tf.float32)

    def top(self, tokens: tf.Tensor, top_blocks: int) -> tf.Tensor:
        """Features from the trunk's class token and any number of its patch tokens."""
        tokens = tf.cast(tokens, tf.float32)
        for (layer,) in self.body.blocks[-top_blocks:]:
            tokens = layer(tokens)
        assert self.body.norm is not None
        return self._pool(self.body.norm(tokens))

    def scale_logits(self, factor: float) -> None:
        self.head.set_weights([weight * factor for weight in self.head.get_weights()])

    def batch_norms(self) -> list[keras.Layer]:
        layers = self.body.model._flatten_layers()
        return [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]

    def freeze_for_fine_tuning(self, top_blocks: int) -> None:
        """Freezes all under the top blocks, and every BatchNorm.

        The stem stays frozen always: keras-hub does not save DINOv2's trained position embeddings.
        BatchNorm is frozen layer by layer, which keeps it on its stored statistics however it is called.
        """
        for layer in [*self.trunk_layers(top_blocks), *self.batch_norms()]:
            layer.trainable = False


def load_weights(model: keras.Model, path: str) -> None:
    """From a .keras file. Keras would seek about inside the archive, which takes ten times as long."""
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
        model.load_weights(archive.extract("model.weights.h5", scratch))


def _hub_bodies() -> Any:
    """keras-hub takes seconds to import, which the other families need not pay."""
    from regraft.images import hub_bodies

    return hub_bodies


def uses_xla(architecture: Architecture, images: int) -> bool:
    """On a CPU, XLA speeds up transformers but not convolutions."""
    return images >= _XLA_PAYS_FROM and (architecture.is_transformer or has_gpu())


def inference_batch_size(architecture: Architecture) -> int:
    """On a CPU, few enough for the activations to stay in its cache."""
    return 128 if has_gpu() else min(max(2, 100_000 // architecture.preprocessing.size**2), 32)


def batches_at_once() -> int | None:
    """One for each core, which does more with a small batch than with a share of a large one."""
    return 1 if has_gpu() else None


class Forward:
    """Runs a function of one tensor on NumPy batches of any length, from any thread."""

    def __init__(
        self, function: Callable[[tf.Tensor], tf.Tensor], architecture: Architecture, xla: bool
    ) -> None:
        self._function, self._size, self._xla = function, inference_batch_size(architecture), xla
        self._traced: Any = None
        self._tracing = threading.Lock()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with self._tracing:
            if self._traced is None:
                spec = tf.TensorSpec((self._size if self._xla else None, *rows.shape[1:]), rows.dtype)
                compiled = tf.function(self._as_float, jit_compile=self._xla, autograph=False)
                self._traced = compiled.get_concrete_function(spec)
        if len(rows) <= self._size:
            return self._run(rows)
        parts = np.split(rows, range(self._size, len(rows), self._size))
        return np.concatenate(list(ordered_map(self._run, parts, batches_at_once())))

    def _run(self, rows: np.ndarray) -> np.ndarray:
        # XLA compiles once per shape, so a short batch is filled up.
        filled = (
            np.resize(rows, (self._size, *rows.shape[1:])) if self._xla and len(rows) < self._size else rows
        )
        return self._traced(tf.constant(filled)).numpy()[: len(rows)]

    def _as_float(self, rows: tf.Tensor) -> tf.Tensor:
        return self._function(tf.cast(rows, tf.float32))
