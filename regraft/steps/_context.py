"""Where a step reads and writes kfp's artifacts."""

import atexit
import contextlib
import gc
import os
import time
from collections.abc import Iterator
from typing import Any

from regraft import storage
from regraft.errors import RegraftError, describe
from regraft.escaping import printable
from regraft.progress import FAILURE_VARIABLE, Event, emit
from regraft.storage import cache


def place(artifact: Any) -> str:
    """On Vertex AI, the gs:// address itself: the /gcs mount has no locks, and Dataflow has no mount.

    Kubeflow's launcher, which names the pod, copies artifacts to and from `path` by itself.
    """
    if not artifact:
        return ""
    direct = storage.is_bucket(artifact.uri) and "KFP_POD_NAME" not in os.environ
    return storage.resolve(artifact.uri) if direct else artifact.path


def local(artifact: Any) -> str:
    """An input as a folder on this machine, as TensorFlow needs it."""
    return cache.local_folder(place(artifact))


def reduce_gc_overhead() -> None:
    """TensorFlow's import makes a million objects, and going through them again and again takes seconds."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def step(name: str) -> Iterator[None]:
    """Reports a pipeline step, and passes on the cause if it fails: kfp only says that it did."""
    reduce_gc_overhead()
    began = time.monotonic()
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
    emit(Event(kind="finished", text=name, seconds=time.monotonic() - began))


def recorded_failure() -> str:
    """The cause that a step of this run left, if any did."""
    with contextlib.suppress(KeyError, FileNotFoundError):
        return storage.read_bytes(os.environ[FAILURE_VARIABLE]).decode()
    return ""


def forget_failure() -> None:
    """For a run's first step: a schedule's runs share the file."""
    if path := os.environ.get(FAILURE_VARIABLE):
        storage.remove(path)
