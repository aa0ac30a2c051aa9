"""Chooses the devices to train on."""

import functools

import tensorflow as tf

from regraft.task import Devices


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


# Once per process: two mirrored strategies would confuse each other's collective operations.
@functools.cache
def visible_devices() -> Devices:
    """Every visible GPU with mixed precision, or else the CPU."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return Devices(tf.distribute.get_strategy(), gpu=False, precision="float32")
    capability = min(
        tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus
    )
    # bfloat16 needs no loss scaling, but only Ampere and later compute in it.
    precision = "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16"
    return Devices(tf.distribute.MirroredStrategy(), gpu=True, precision=precision)


def describe(devices: Devices) -> str:
    count = devices.strategy.num_replicas_in_sync
    return f"{count} GPU{'s' * (count > 1)}, {devices.precision}" if devices.gpu else "CPU"
