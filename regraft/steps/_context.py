"""What every step shares: kfp's artifacts and parameters, and reporting how the step went."""

import atexit
import contextlib
import functools
import gc
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from regraft import storage
from regraft.errors import RegraftError, describe
from regraft.escaping import printable
from regraft.progress import FAILURE_VARIABLE, Event, emit
from regraft.settings.base import Group
from regraft.settings.cloud import GPUS_VARIABLE, NETWORK_STEPS
from regraft.storage import cache

Artifact = Any  # kfp's, which the library does not import. None for an optional input.
Result = TypeVar("Result")


def step(function: Callable[..., Result]) -> Callable[..., Result]:
    """Decorates a module's `run`, which takes a component's inputs by name.

    It reports the step's progress, and checks the GPUs of a step that runs the network.
    Compiled pipelines call it for as long as a schedule holds them. So never rename or drop an argument,
    and give a new one a default.
    """

    @functools.wraps(function)
    def run(*, code: str = "", **inputs: Any) -> Result:  # `code` is only for kfp's cache key
        with reported(name := function.__module__.rpartition(".")[2]):
            if name in NETWORK_STEPS and os.environ.get(GPUS_VARIABLE):
                from regraft.training.devices import refuse_missing_gpus

                refuse_missing_gpus()
            return function(**inputs)

    return run


def read_settings(group: type[Group], /, **parameters: Any) -> Group:
    """Turns kfp parameters into a group of settings. One that the group lacks is an error."""
    return group(**{name: value for name, value in parameters.items() if not group.is_unset(name, value)})


def location(artifact: Artifact) -> str:
    """Returns where to read or write an artifact.

    On Vertex AI, that is the gs:// address itself: the /gcs mount has no locks, and Dataflow has no mount.
    Kubeflow's launcher, which names the pod, copies artifacts to and from `path` by itself.
    """
    if not artifact:
        return ""
    direct = storage.is_bucket(artifact.uri) and "KFP_POD_NAME" not in os.environ
    return storage.resolve(artifact.uri) if direct else artifact.path


def local_copy(artifact: Artifact) -> str:
    """Returns an input as a folder on this machine, as TensorFlow needs it."""
    return cache.local_folder(location(artifact))


def write_metadata(artifact: Artifact) -> None:
    """Gives a file to an output that has only metadata. Without one, kfp never caches the step."""
    storage.write_bytes(location(artifact), json.dumps(artifact.metadata).encode())


def reduce_gc_overhead() -> None:
    """Collects less often: scanning the million objects of TensorFlow's import takes seconds."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def reported(name: str) -> Iterator[None]:
    """Reports a pipeline step, and passes on the cause if it fails: kfp only says that it did."""
    reduce_gc_overhead()
    start = time.monotonic()
    emit(Event(kind="started", text=name))
    try:
        yield
    except Exception as error:
        emit(Event(kind="failed", text=printable(describe(error))))
        if path := os.environ.get(FAILURE_VARIABLE):
            with contextlib.suppress(OSError, RegraftError):
                if not storage.is_file(path):  # other workers fail next, for lack of this one
                    storage.write_bytes(path, printable(describe(error)).encode())
        raise
    emit(Event(kind="finished", text=name, seconds=time.monotonic() - start))


def recorded_failure() -> str:
    """Returns the cause that a step of this run left, if any did."""
    with contextlib.suppress(KeyError, FileNotFoundError):
        return storage.read_bytes(os.environ[FAILURE_VARIABLE]).decode()
    return ""


def forget_failure() -> None:
    """Removes the last run's cause, since a schedule's runs share the file."""
    if path := os.environ.get(FAILURE_VARIABLE):
        storage.remove(path)
