"""A frozen backbone as a function for tf.data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from regraft.backbones.vision import identify
from regraft.errors import RegraftError
from regraft.tasks.images import decoding
from regraft.tasks.images.network import graph_decoding
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.settings import ImageSettings


def extractor(backbone: str, options: ImageSettings) -> Callable[[Any], Any]:
    """An image is a file's bytes, or RGB pixels from 0 to 255 of any size; one, or a batch."""
    architecture = identify.of_backbone(backbone).at_size(options.image_size)
    network = Network.pretrained(architecture, backbone, classes=1)
    spec = architecture.preprocessing
    shape = (spec.size, spec.size, 3)

    def decode(files: np.ndarray) -> np.ndarray:
        return np.array([center_crop(decoding.normalise(data).data, spec) for data in files], np.float32)

    def extract(images: Any) -> Any:
        images = tf.convert_to_tensor(images)
        if images.dtype == tf.string:
            batch = tf.shape(images)
            views = tf.numpy_function(decode, [tf.reshape(images, [-1])], tf.float32, stateful=False)
            outer = images.shape
        else:
            if images.shape.rank not in (3, 4, None) or images.shape[-1] not in (1, 3, None):
                raise RegraftError(
                    f"Pixels of shape {images.shape} are not images. Give [height, width, 3], "
                    "[height, width, 1] or a batch of those, or the files' bytes."
                )
            batch = tf.shape(images)[:-3]
            sides = tf.shape(images)[-3:]
            # Grey is repeated. Any other count of channels fails in the reshape.
            colour = tf.repeat(tf.reshape(images, tf.concat([[-1], sides], 0)), 3 // sides[2], axis=-1)
            colour = tf.reshape(colour, (tf.shape(colour)[0], sides[0], sides[1], 3))
            views = graph_decoding.center_crops(colour, spec)
            outer = images.shape[:-3]
        vectors = network.features(tf.ensure_shape(views, (None, *shape)), training=False)
        width = vectors.shape[-1]
        vectors = tf.reshape(vectors, tf.concat([batch, [width]], 0))
        return tf.ensure_shape(vectors, outer.concatenate(width))

    return extract
