"""Importing this splits the CPU into two devices, for the mirrored strategy.

That must happen before TensorFlow's first operation, so import it at the top of a test module.
"""

import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
# One for the whole process: a second strategy would reuse the keys of this one's collective operations.
MIRRORED = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
