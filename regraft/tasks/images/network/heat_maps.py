"""Which parts of an image speak for a class."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import ndimage

from regraft.objectives import SINGLE_LABEL
from regraft.objectives.classifier import ClassifierObjective
from regraft.tasks.images.network.classifier import Network

_MAX_CELLS = 16  # on a side


class HeatMaps:
    """Estimates, to first order, how far a class's lead would fall if one place were like the average place.

    The places are the patch tokens under the last block, if blocks run apart, and otherwise those of the
    backbone's output, where this is Grad-CAM less its mean. One that pools by itself has only pixels.
    """

    def __init__(self, network: Network, objective: ClassifierObjective = SINGLE_LABEL) -> None:
        self._network = network
        self._objective = objective
        self._relevance = tf.function(self._trace, autograph=False)

    def __call__(self, view: np.ndarray, label: int) -> np.ndarray:
        """Returns a small square grid over the network's input, from 0 to 1."""
        grid = self._relevance(tf.constant(view[None], tf.float32), tf.constant(label)).numpy()
        # Single patches are noisy.
        grid = ndimage.gaussian_filter(np.nan_to_num(grid, posinf=0, neginf=0), len(grid) / 20).clip(0)
        return grid / max(grid.max(), 1e-30)

    def _trace(self, pixels: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        network = self._network
        architecture = self._network.architecture
        start = architecture.prefix_tokens
        if architecture.traits.caches_activations:
            places = network.run_lower_blocks(pixels, top_blocks=1)
            start = start + network.pooled_rows(1)
            features_of: Any = functools.partial(network.run_top_blocks, top_blocks=1)
        elif len((places := network.feature_map(pixels)).shape) == 4 or architecture.traits.self_describing:
            features_of = network.pool
        else:
            places = pixels
            features_of = functools.partial(network.features, training=False)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(places)
            logits = network.classify(features_of(places))[0]
            lead = self._objective.evidence_for(logits, label)
        gradient = tape.gradient(lead, places, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        if len(places.shape) == 3:
            side = math.isqrt(places.shape[1] - start)
            places, gradient = (tf.reshape(x[:, start:], (1, side, side, -1)) for x in (places, gradient))
        differences = places - tf.reduce_mean(places, axis=(1, 2), keepdims=True)
        grid = tf.reduce_sum(gradient * differences, axis=-1, keepdims=True)
        return tf.image.resize(grid, [min(grid.shape[1], _MAX_CELLS)] * 2, "area")[0, ..., 0]
