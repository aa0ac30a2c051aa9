"""A whole task in one folder: tell a number's sign, from a .numbers file with lines like "-3.5 negative"."""

from regraft.tasks.base import TaskSpec

from .settings import SignSettings

TASK = TaskSpec(title="sign detection", settings=SignSettings, defaults={"scratch": {"model": "slope"}})
