"""The tasks that Regraft can train."""

import importlib

from regraft import storage
from regraft.data.listing import Listing
from regraft.errors import RegraftError
from regraft.settings import IngestOptions
from regraft.tasks.base import Task

# In the order in which they are offered a file. Images take whatever is left.
TASKS = ("qa", "images")


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise RegraftError(f'There is no task "{name}". This version of Regraft has: {", ".join(TASKS)}.')
    return importlib.import_module(f"regraft.tasks.{name}.task")


def name_of_task(data: str) -> str:
    path = storage.resolve(data)
    return next(name for name in TASKS if task_named(name).recognises(path))


def list_data(task: str, data: str, options: IngestOptions) -> Listing:
    return task_named(task).list_data(data, options.validation_data or "", options.test_data or "", options)
