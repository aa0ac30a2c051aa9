"""A whole task in one folder: tell a number's sign, from a .numbers file with lines like "-3.5 negative"."""

from typing import TYPE_CHECKING

from regraft.tasks.base import TaskSpec, check_parts

from .settings import SignSettings

TASK = TaskSpec(title="sign detection", settings=SignSettings, defaults={"scratch": {"model": "slope"}})


if TYPE_CHECKING:
    from . import backbone, inputs, objective
    from .data import sources

    check_parts(sources, backbone, inputs, objective=objective)
