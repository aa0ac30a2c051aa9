"""Writes and reads the network in a model folder: model.keras and the SavedModel."""

import errno
import zipfile

import tensorflow as tf

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families.keras_model import load_keras_weights
from regraft.backbones.vision.spec import Preprocessing
from regraft.classification.objectives import objective_for
from regraft.errors import DamagedError
from regraft.model_card import ModelCard
from regraft.tasks.images.model.network import Network

KERAS_FILE = "model.keras"
SAVED_MODEL = "saved_model"


def read_network(folder: str, card: ModelCard, precision: str = "float32") -> Network:
    """Builds the network from the card and takes only weights from the file, so no stored code runs."""
    path = f"{folder}/{KERAS_FILE}"
    network = Network(Architecture.model_validate(card.network), len(card.labels), precision)
    try:
        load_keras_weights(network.model, path)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT):  # the disk, not the file
            raise
        raise DamagedError(
            f"{path} is missing, damaged or from another model. Copy the whole folder again."
        ) from error
    return network


def write_network(
    network: Network,
    labels: list[str],
    folder: str,
    saved_model: bool = True,
    thresholds: list[float] | None = None,
) -> None:
    """Writes model.keras and, unless told not to, a SavedModel that takes the bytes of image files."""
    network.model.save(f"{folder}/{KERAS_FILE}")
    if not saved_model:
        return
    spec, objective = network.architecture.preprocessing, objective_for(bool(thresholds))

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = tf.TensorSpec((spec.size, spec.size, 3), tf.float32)
        pixels = tf.map_fn(
            lambda data: center_crops(_decode(data)[None], spec)[0], image_bytes, fn_output_signature=shape
        )
        return objective.served(
            objective.activation(network.model(pixels, training=False)), labels, thresholds
        )

    # The variables alone: tracking Keras's layers, as its own exporter does, takes three times as long.
    module = tf.Module()
    module.weights = [variable.value for variable in network.model.variables]
    signature = tf.TensorSpec((None,), tf.string, "image_bytes")
    traced = tf.function(serve, autograph=False).get_concrete_function(signature)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, f"{folder}/{SAVED_MODEL}", traced, options)


def _decode(data: tf.Tensor) -> tf.Tensor:
    return tf.cond(
        tf.io.is_jpeg(data),
        lambda: tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_png(data, channels=3),
    )


def center_crops(images: tf.Tensor, spec: Preprocessing) -> tf.Tensor:
    """Does what transforms.center_crop does, in TensorFlow's operations, for a batch of one size."""
    sides = tf.shape(images)[1:3]
    square, is_square = tf.constant([spec.shorter_side] * 2), spec.crop is None or spec.squeezed
    scaled = square if is_square else spec.shorter_side * sides // tf.reduce_min(sides)
    images = tf.image.resize(images, scaled, spec.interpolation, antialias=True)
    start = tf.cast((tf.round if spec.margin == "round" else tf.floor)((scaled - spec.size) / 2), tf.int32)
    views = tf.slice(images, (0, start[0], start[1], 0), (-1, spec.size, spec.size, 3))
    return tf.round(tf.clip_by_value(views, 0, 255))
