"""Chooses the devices to train on."""

import functools
import json
import os
from collections.abc import Sequence

import tensorflow as tf

from regraft.errors import RegraftError
from regraft.settings.cloud import GPUS_VARIABLE
from regraft.training.protocol import Devices


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def refuse_missing_gpus() -> None:
    """A step that was given GPUs must not carry on without them, slowly and at their price."""
    wanted, found = int(os.environ.get(GPUS_VARIABLE) or 0), len(tf.config.list_physical_devices("GPU"))
    if found < wanted:
        raise RegraftError(
            f"This step asked for {wanted} GPU{'s' * (wanted > 1)}, and TensorFlow can use {found}.\n"
            "Give it the GPU image (--image, or gpu_image under cloud:), or pass --accelerator none."
        )


# Once per process: two mirrored strategies would confuse each other's collective operations.
@functools.cache
def visible_devices() -> Devices:
    """Every visible GPU with mixed precision, or else the CPU; on each machine that TF_CONFIG lists.

    With several machines, this must come before TensorFlow's first operation.
    """
    gpus = tf.config.get_visible_devices("GPU")
    precision = "float32"
    if gpus:
        capability = min(
            tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus
        )
        # bfloat16 needs no loss scaling, but only Ampere and later compute in it.
        precision = "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16"
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    cluster, task = config.get("cluster", {}), config.get("task", {})
    chiefs, workers = cluster.get("chief") or cluster.get("master") or [], cluster.get("worker", [])
    if len(chiefs) + len(workers) < 2:
        return Devices(
            tf.distribute.MirroredStrategy() if gpus else tf.distribute.get_strategy(), bool(gpus), precision
        )
    index = task["index"] + len(chiefs) if task["type"] == "worker" else 0
    # Vertex AI has called the first machine both "master" and "chief". As plain workers, all are alike.
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": {"worker": chiefs + workers}, "task": {"type": "worker", "index": index}}
    )
    return Devices(
        tf.distribute.MultiWorkerMirroredStrategy(), bool(gpus), precision, index, len(chiefs + workers)
    )


def from_chief(devices: Devices, values: Sequence[float]) -> list[float]:
    """The first machine's values, on every machine. All wait here for each other."""
    if devices.workers == 1:
        return list(values)

    def own(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        return tf.constant(
            values if context.replica_id_in_sync_group == 0 else [0.0] * len(values), tf.float64
        )

    strategy = devices.strategy
    return (
        strategy.reduce("SUM", strategy.experimental_distribute_values_from_function(own), None)
        .numpy()
        .tolist()
    )


def describe(devices: Devices) -> str:
    count = devices.strategy.num_replicas_in_sync
    machines = f" on {devices.workers} machines" * (devices.workers > 1)
    return (f"{count} GPU{'s' * (count > 1)}, {devices.precision}" if devices.gpu else "CPU") + machines
