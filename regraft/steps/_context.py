"""What every step shares: reading its parameters, and reporting how it went."""

import atexit
import contextlib
import functools
import gc
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from regraft.errors import RegraftError, describe
from regraft.escaping import printable
from regraft.parallel import limit_thread_pools
from regraft.progress import FAILURE_VARIABLE, Event, emit
from regraft.settings.base import Group
from regraft.settings.cloud import GPUS_VARIABLE, STEP_ONLY
from regraft.settings.steps import STEPS
from regraft.steps import failures
from regraft.storage import urls
from regraft.tasks.settings import TaskSettings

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
            if STEPS[name].runs_network and os.environ.get(GPUS_VARIABLE):
                from regraft.training.devices import refuse_missing_gpus

                refuse_missing_gpus()
            urls.inherited()
            texts = {key: value for key, value in inputs.items() if isinstance(value, str)}
            return function(**inputs | {key: urls.remember(text) for key, text in texts.items()})

    return run


def read_settings(group: type[Group], /, **parameters: Any) -> Group:
    """Turns kfp parameters into a group of settings. One that the group lacks is an error."""
    return group(**{name: value for name, value in parameters.items() if not group.is_unset(name, value)})


def read_checked_settings(image_size: int = 0, **parameters: Any) -> TaskSettings:
    """Reads the settings of a step that gets check_inputs' `image_size`, which no limit of the flag binds."""
    return read_settings(TaskSettings, **parameters).model_copy(update={"image_size": image_size or None})


def reduce_gc_overhead() -> None:
    """Collects less often: scanning the million objects of TensorFlow's import takes seconds."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def reported(name: str) -> Iterator[None]:
    """Reports a pipeline step, and passes on the cause if it fails: kfp only says that it did."""
    reduce_gc_overhead()
    limit_thread_pools()
    os.environ.update(
        {name.removeprefix(STEP_ONLY): os.environ[name] for name in os.environ if name.startswith(STEP_ONLY)}
    )
    start = time.monotonic()
    emit(Event(kind="started", text=name))
    failure_file = os.environ.get(FAILURE_VARIABLE)
    try:
        yield
        if failure_file:
            failures.withdraw(failure_file, name)
    except Exception as error:
        emit(Event(kind="failed", text=(cause := printable(describe(error)))))
        if failure_file:
            with contextlib.suppress(OSError, RegraftError):
                failures.record(failure_file, name, cause)
        raise
    emit(Event(kind="finished", text=name, seconds=time.monotonic() - start))


def recorded_failure() -> str:
    """Returns the cause that a step of this run left, if any did."""
    return failures.of_steps(path) if (path := os.environ.get(FAILURE_VARIABLE)) else ""


def forget_failure() -> None:
    if path := os.environ.get(FAILURE_VARIABLE):
        failures.forget(path)
