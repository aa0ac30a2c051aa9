"""Labelled data and a pretrained checkpoint in; a fine-tuned, evaluated model out."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.api.checking import CheckResult, check
    from regraft.api.models import Scores, compare, evaluate, export
    from regraft.comparison.scoring import RunComparison
    from regraft.errors import RegraftError
    from regraft.evaluation.explanation import Explanation
    from regraft.inference.export.description import ExportCard
    from regraft.inference.feature_extractor import feature_extractor
    from regraft.inference.load import load
    from regraft.runners.run import Result, run
    from regraft.tasks.base import Model
    from regraft.tasks.settings import Settings

__all__ = [
    "CheckResult",
    "Explanation",
    "ExportCard",
    "Model",
    "RegraftError",
    "Result",
    "RunComparison",
    "Scores",
    "Settings",
    "check",
    "compare",
    "evaluate",
    "export",
    "feature_extractor",
    "load",
    "run",
]

# Everything here is built on TensorFlow, whatever ~/.keras/keras.json says.
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# Or the first process to use a GPU would take all of its memory.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# These libraries read them as they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

# Imported on first use, so that the command line and each step load only what they need.
_MODULE_OF = {
    "CheckResult": "regraft.api.checking",
    "ExportCard": "regraft.inference.export.description",
    "Explanation": "regraft.evaluation.explanation",
    "Model": "regraft.tasks.base",
    "RegraftError": "regraft.errors",
    "Result": "regraft.runners.run",
    "RunComparison": "regraft.comparison.scoring",
    "Scores": "regraft.api.models",
    "Settings": "regraft.tasks.settings",
    "check": "regraft.api.checking",
    "compare": "regraft.api.models",
    "evaluate": "regraft.api.models",
    "export": "regraft.api.models",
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


def __dir__() -> list[str]:
    """Lets a notebook complete the names that are not imported yet."""
    return sorted({*globals(), *__all__})
