"""Writes and reads the network in a model folder: model.keras and the SavedModel."""

import errno
import zipfile

import tensorflow as tf

from regraft.backbones.vision.base import Architecture
from regraft.backbones.vision.families.keras_model import load_keras_weights
from regraft.errors import DamagedError
from regraft.evaluation.scope import Scope
from regraft.model_card import ModelCard
from regraft.objectives import SINGLE_LABEL
from regraft.objectives.classifier import ClassifierObjective
from regraft.tasks.images.network import graph_decoding
from regraft.tasks.images.network.classifier import Network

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
    objective: ClassifierObjective = SINGLE_LABEL,
    thresholds: list[float] | None = None,
    scope: Scope | None = None,
) -> None:
    """Writes model.keras and, unless told not to, a SavedModel that takes the bytes of image files."""
    network.model.save(f"{folder}/{KERAS_FILE}")
    if not saved_model:
        return
    spec = network.architecture.preprocessing

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        pixels = graph_decoding.views(image_bytes, spec)
        features = network.features(pixels, training=False)
        probabilities = objective.probabilities_in_graph(network.classify(features), features, scope)
        return objective.served(probabilities, labels, thresholds)

    # The variables alone: tracking Keras's layers, as its own exporter does, takes three times as long.
    module = tf.Module()
    module.weights = [variable.value for variable in network.model.variables]
    signature = tf.TensorSpec((None,), tf.string, "image_bytes")
    traced = tf.function(serve, autograph=False).get_concrete_function(signature)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, f"{folder}/{SAVED_MODEL}", traced, options)
