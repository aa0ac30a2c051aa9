"""The table of tasks, and how the task of some data is told."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from regraft import storage
from regraft.errors import RegraftError, join_first
from regraft.settings import CommonSettings
from regraft.settings.base import Options
from regraft.tasks.loading import Task

if TYPE_CHECKING:
    from regraft.data.listing import Listing

# Each name is stored in records, models and registries. Each package holds a `TaskSpec` as `TASK`.
TASKS = {
    "images": "regraft.tasks.images",
    "qa": "regraft.tasks.qa",
    "text": "regraft.tasks.text",
    "entities": "regraft.tasks.entities",
}
# Takes the data that no task recognises.
DEFAULT_TASK = "images"


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise RegraftError(f'There is no task "{name}". This version of Regraft has: {", ".join(TASKS)}.')
    return Task(**vars(importlib.import_module(TASKS[name]).TASK), name=name, package=TASKS[name])


def detect_task(data: str, options: Options | None = None) -> str:
    """Returns the name of the task that is surest of the data. A setting like --text-column tells it too."""
    from regraft.data.sources.sample import Match, Sample

    tasks = list(map(task_named, TASKS))
    told = [task.name for task in tasks if any(getattr(options, flag, None) for flag in task.selecting_flags)]
    if decisive := [name for name in told if name != DEFAULT_TASK]:
        return decisive[-1]
    sample = Sample(storage.resolve(data))
    matches = {}
    # A task that no setting tells is never in doubt, so a stray setting for the default does not overrule it.
    for task in (task for task in tasks if not told or task.name in told or not task.selecting_flags):
        matches[task.name] = task.sources.match(sample)
        if matches[task.name] == Match.CERTAIN:
            break
    best = max(matches.values())
    surest = [name for name, match in matches.items() if match == best]
    if best > Match.NO and len(surest) > 1:
        titles = " or for ".join(task_named(name).title for name in surest)
        raise RegraftError(f"{data} may be data for {titles}. Give --task one of: {join_first(surest)}.")
    return surest[0] if best > Match.NO else DEFAULT_TASK


def list_data(task: str, data: str, options: CommonSettings) -> "Listing":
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


def vertex_metrics(metrics: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Returns the name of Vertex AI's evaluation schema and a metrics.json in that form, if one fits."""
    from regraft.evaluation.metrics import Metrics

    return task_named(metrics["task"]).objective_for(Metrics(**metrics)).vertex_metrics(metrics)
