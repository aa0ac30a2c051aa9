"""The table of tasks. It imports none of them until asked, so any layer may look one up."""

import contextlib
import pkgutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from regraft import storage
from regraft.errors import RegraftError

if TYPE_CHECKING:
    from regraft.data.listing import Listing
    from regraft.settings import IngestOptions
    from regraft.settings.base import Options
    from regraft.tasks.base import Task


class Registration(NamedTuple):
    task: str  # the module whose `TASK` is a regraft.tasks.base.Task
    graph: str  # the module whose `graph` wires its components


# The keys are stored in records, models and registries.
TASKS = {
    "images": Registration("regraft.tasks.images.task", "regraft.pipelines.image_classification"),
    "qa": Registration("regraft.tasks.qa.task", "regraft.pipelines.question_answering"),
    "text": Registration("regraft.tasks.text.task", "regraft.pipelines.text_classification"),
}
# Takes the data that no task recognises.
DEFAULT_TASK = "images"


def task_named(name: str) -> "Task":
    if name not in TASKS:
        raise RegraftError(f'There is no task "{name}". This version of Regraft has: {", ".join(TASKS)}.')
    return pkgutil.resolve_name(f"{TASKS[name].task}:TASK")


def detect_task(data: str, options: "Options | None" = None) -> str:
    """Returns the name of the task that the data is for. A setting like --text-column tells it too."""
    told = [n for n in TASKS if any(getattr(options, key, None) for key in task_named(n).selecting_flags)]
    if told and told[-1] != DEFAULT_TASK:
        return told[-1]
    # A task that no setting tells is never in doubt, so a stray setting for images does not overrule it.
    path, names = storage.resolve(data), (n for n in TASKS if not (told and task_named(n).selecting_flags))
    return next((name for name in names if task_named(name).recognises(path)), DEFAULT_TASK)


def list_data(task: str, data: str, options: "IngestOptions") -> "Listing":
    held_out = options.validation_data or "", options.test_data or ""
    with naming_other_task(task, data):
        return task_named(task).list_data(data, *held_out, options).read_with(options)


@contextlib.contextmanager
def naming_other_task(task: str, *paths: str) -> Iterator[None]:
    """If reading data for a task fails and it looks like another task's, adds that to the error."""
    try:
        yield
    except RegraftError as error:
        for path in paths:
            with contextlib.suppress(RegraftError, OSError):
                if (other := detect_task(path)) not in (task, DEFAULT_TASK):
                    error.args = (
                        f"{path} was read for {task_named(task).title}, but looks like data for "
                        f"{task_named(other).title} (--task {other}).\n{error}",
                    )
                    break
        raise


def refuse_other_task(given: str | None, task: str, subject: str) -> None:
    """Raises if --task was given, and is not the one that a model or a command is for."""
    if given and given != task:
        raise RegraftError(
            f"--task {given} does not suit {subject}, which is for {task_named(task).title}. Leave it out."
        )


def output_files() -> list[str]:
    """Returns the files that any task adds to a run's output folder."""
    return [file for name in TASKS for file in task_named(name).output_files]
