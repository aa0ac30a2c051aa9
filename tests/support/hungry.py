"""Networks that really run out of memory: above some batch size, they allocate 256 TiB."""

import keras
import numpy as np
import tensorflow as tf

from regraft.model_card import Score
from regraft.training.optimizer import adamw
from regraft.training.protocol import Recipe


def hunger(rows, fits, xla=False):
    """Returns a zero that takes more memory than any machine has if `rows` is longer than `fits`."""
    side = tf.where(tf.shape(rows)[0] > fits, 2**23, 2)
    if not xla:  # NumPy fails at once. TensorFlow's own allocator can wait 10 s for memory to be freed.
        zero = tf.numpy_function(lambda side: np.zeros((side, side), np.float32)[0, 0], [side], tf.float32)
        return tf.ensure_shape(zero, ())
    # Sorted, and made from the input, so that XLA cannot do without the tensor.
    block = tf.sort(tf.tile(tf.cast(tf.reshape(rows, (1, -1))[:, :2], tf.float32), (side, side // 2)))
    return tf.stop_gradient(tf.minimum(tf.abs(block[1, 1]), 0.0))


class HungryJob:
    """Fits one weight to 32 numbers, in batches of 8, with memory for `fits` of them at a time."""

    examples, measure, validate_first, variable_length = 32, "accuracy", False, ()
    usual_length = 0
    xla_update = False
    scored_examples = 0

    def __init__(self, devices, fits=8, xla=False, **recipe):
        defaults = {"epochs": 1, "batch_size": 8, "learning_rate": 0.1, "weight_decay": 0, "patience": 9}
        self.recipe, self.xla, self._fits = Recipe(seed=0, **defaults | recipe), xla, fits
        with devices.strategy.scope():
            self.trainable = self.state = [keras.Variable(np.zeros(1, np.float32))]

    def optimizer(self, steps):
        return adamw(self.recipe, steps, self.trainable)

    def batches(self, epoch, skip):
        for start in range(0, self.examples, self.recipe.batch_size)[skip:]:
            yield {"numbers": np.arange(start, start + self.recipe.batch_size, dtype=np.float32)}

    def losses(self, batch):
        numbers = batch["numbers"]
        return tf.square(numbers - self.trainable[0].value) + hunger(numbers, self._fits, self.xla)

    def validate(self):
        return Score(value=float(self.trainable[0].numpy()[0]), loss=0)
