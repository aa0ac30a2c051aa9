"""Labelled data and a pretrained checkpoint in; a fine-tuned, evaluated model out."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.errors import RegraftError
    from regraft.inference.feature_extractor import feature_extractor
    from regraft.inference.load import load
    from regraft.runners.run import Result, run
    from regraft.tasks.settings import Settings

__all__ = ["RegraftError", "Result", "Settings", "feature_extractor", "load", "run"]

# Everything here is built on TensorFlow, whatever ~/.keras/keras.json says.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# The Hub's client reads this as it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that the command line and each step load only what they need.
_MODULE_OF = {
    "RegraftError": "regraft.errors",
    "Result": "regraft.runners.run",
    "Settings": "regraft.tasks.settings",
    "feature_extractor": "regraft.inference.feature_extractor",
    "load": "regraft.inference.load",
    "run": "regraft.runners.run",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(_MODULE_OF[name]), name)
    if name in ("components", "pipelines", "transforms"):
        return importlib.import_module(f"regraft.{name}")
    raise AttributeError(f"module 'regraft' has no attribute {name!r}")
