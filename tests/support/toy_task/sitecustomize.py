"""Registers the toy task in every process of a run that has this folder first on PYTHONPATH."""

import runpy
from pathlib import Path

from regraft.tasks import TASKS

# This file hides the network guard's, which has the same name.
runpy.run_path(str(Path(__file__).parents[1] / "guard/sitecustomize.py"))

TASKS["signs"] = "signs"
