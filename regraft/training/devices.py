"""The devices and the workers that train."""

import contextlib
import ctypes
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from regraft import progress
from regraft.errors import RegraftError, plural
from regraft.settings.cloud import GPUS_VARIABLE
from regraft.training.protocol import Devices

_CONNECTION_ERRORS = (tf.errors.UnavailableError, tf.errors.DeadlineExceededError, tf.errors.AbortedError)
# An error that began on another worker may be of any type. These are gRPC's, the coordination service's
# and NCCL's words for one.
_FROM_ELSEWHERE = ("from remote target", "coordination service", "remote process exited")


def cluster() -> tuple[list[str], int]:
    """Reads TF_CONFIG. Returns the workers' addresses, the chief's first, and this worker's index."""
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    roles = config.get("cluster", {})
    task = config.get("task", {})
    # Vertex AI has called the first machine both "master" and "chief".
    chiefs = roles.get("chief") or roles.get("master") or []
    workers = roles.get("worker", [])
    if len(chiefs) + len(workers) < 2:
        return chiefs + workers, 0
    return chiefs + workers, task["index"] + len(chiefs) if task["type"] == "worker" else 0


def is_from_peer(error: tf.errors.OpError) -> bool:
    """Tells whether an error means that another worker has failed or gone, rather than this one."""
    if len(cluster()[0]) < 2:
        return False
    message = error.message.lower()
    return isinstance(error, _CONNECTION_ERRORS) or any(text in message for text in _FROM_ELSEWHERE)


@contextlib.contextmanager
def aborting_if_peer_lost() -> Iterator[None]:
    """Ends the process with SIGABRT if another worker is lost.

    Vertex AI restarts a worker that aborts, and takes exit status 1 as final. Nothing is raised, so only a
    worker that has really failed records the run's cause.
    """
    try:
        yield
    except tf.errors.OpError as error:
        if not is_from_peer(error):
            raise
        try:
            import resource  # only on Unix

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would take gigabytes
            progress.note("Lost contact with another worker, so this one aborts. A restart resumes training.")
        finally:
            os.abort()


@functools.cache
def _look_for_gpus() -> None:
    """Where there is no NVIDIA driver, hides the CUDA error that TensorFlow prints when it first looks."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        return
    with contextlib.suppress(OSError), open(os.dup(2), "wb") as terminal, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            tf.config.list_physical_devices()
        finally:
            os.dup2(terminal.fileno(), 2)


def has_gpu() -> bool:
    _look_for_gpus()
    return bool(tf.config.get_visible_devices("GPU"))


def refuse_unusable_gpu(details: dict[str, Any]) -> None:
    """Fails for a GPU that TensorFlow lists, but on which the image's cuDNN or XLA would abort."""
    capability = details.get("compute_capability", (8, 0))
    if capability < (7, 5) or 10 <= capability[0] < 12:
        raise RegraftError(
            f"Regraft's image cannot use the {details.get('device_name', 'GPU')} that this step was given.\n"
            "Choose nodes with a T4, L4, A100 or H100 (node_selector), or pass --accelerator none."
        )


def refuse_missing_gpus() -> None:
    """Fails if this step was given GPUs that TensorFlow cannot use, rather than run slowly at their price."""
    requested = int(os.environ.get(GPUS_VARIABLE) or 0)
    gpus = tf.config.list_physical_devices("GPU")
    for details in map(tf.config.experimental.get_device_details, gpus):
        refuse_unusable_gpu(details)
    if (usable := len(gpus)) < requested:
        raise RegraftError(
            f"This step asked for {plural(requested, 'GPU')}, and TensorFlow can use {usable}.\n"
            "Give it the GPU image (--image, or gpu_image under cloud:), or pass --accelerator none."
        )


# Once per process: two mirrored strategies would confuse each other's collective operations.
@functools.cache
def visible_devices() -> Devices:
    """Selects every visible GPU with mixed precision, or else the CPU, on each worker in TF_CONFIG.

    With several workers, this must be called before TensorFlow's first operation.
    """
    gpus = tf.config.get_visible_devices("GPU")
    precision = "float32"
    if gpus:
        details = map(tf.config.experimental.get_device_details, gpus)
        capability = min(gpu.get("compute_capability", (0, 0)) for gpu in details)
        # bfloat16 needs no loss scaling, but only Ampere and later compute in it.
        precision = "mixed_bfloat16" if capability >= (8, 0) else "mixed_float16"
    addresses, index = cluster()
    if len(addresses) < 2:
        strategy = tf.distribute.MirroredStrategy() if gpus else tf.distribute.get_strategy()
        return Devices(strategy, bool(gpus), precision)
    # As plain workers, all are alike.
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    os.environ["TF_CONFIG"] = json.dumps(config)
    # Left to itself, TensorFlow passes gradients between workers over gRPC, even from GPUs.
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if gpus else kinds.AUTO
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    return Devices(strategy, bool(gpus), precision, index, len(addresses))


def from_chief(devices: Devices, values: Sequence[float]) -> list[float]:
    """Broadcasts the chief's values to every worker. It is also a barrier."""
    if devices.workers == 1:
        return list(values)

    def replica_value(context: Any) -> tf.Tensor:
        is_first = context.replica_id_in_sync_group == 0
        return tf.constant(values if is_first else [0.0] * len(values), tf.float64)

    per_replica = devices.strategy.experimental_distribute_values_from_function(replica_value)
    return devices.strategy.reduce("SUM", per_replica, None).numpy().tolist()


def describe(devices: Devices) -> str:
    gpus = plural(devices.strategy.num_replicas_in_sync, "GPU")
    name = f"{gpus}, {devices.precision}" if devices.gpu else "CPU"
    return f"{name} on {devices.workers} machines" if devices.workers > 1 else name
