"""Adapts the step bodies in YAML compiled by release 0.1 to today's steps. Nothing else may use this.

Those bodies also use these names, which still mean what they did. If one changes, adapt it here:
progress.note, storage.write_bytes, registry.named, checkpoints.strip.strip_head (with the backbone's
summary and dropped), training.devices.refuse_missing_gpus, the groups in settings, a listing's task,
an evaluation's headline and small_confusion, and a verdict's write.
"""

import dataclasses
import pkgutil
from collections.abc import Callable
from typing import Any

from regraft.settings import InputOptions
from regraft.settings.base import Options
from regraft.steps import _artifacts, _context, check_inputs
from regraft.tasks import task_named

# The outputs that the release's step declares. kfp refuses any other number.
_OUTPUTS = check_inputs.CheckedInputs._fields[:7]
_CheckedInputs = dataclasses.make_dataclass("CheckedInputs", _OUTPUTS)


def _lazy(name: str) -> Callable[..., Any]:
    """Stands for a function or class with the same arguments. A step imports only those that it calls."""
    return lambda *args, **kwargs: pkgutil.resolve_name(f"regraft.{name}")(*args, **kwargs)


class _Task:
    def __init__(self, name: str) -> None:
        task = task_named(name)
        self.name, self.OWN_HEAD, self.preprocess = name, task.own_head, task.preprocess


def _check_inputs(
    task: _Task,
    data: str,
    model: str,
    work: str,
    training: Options,
    mode: str,
    validation_data: str,
    test_data: str,
    stripping: Options,
    reading: Options,
    windowing: Options,
    registry: str,
) -> Any:
    settings: dict[str, Any] = {"mode": mode, "validation_data": validation_data, "test_data": test_data}
    for group in (training, stripping, reading, windowing):
        settings |= group.model_dump()
    options = InputOptions(**settings)
    checked = check_inputs.check_inputs(task.name, data, model, work, options, registry)
    return _CheckedInputs(*checked[: len(_OUTPUTS)])


# Every body loads this module before it reads its settings.
Options.from_parameters = classmethod(_context.read_settings)  # type: ignore[attr-defined]

ADAPTERS: dict[str, dict[str, Any]] = {
    "regraft.artifacts": {"local": _artifacts.local_copy, "place": _artifacts.location},
    "regraft.evaluation.evaluate": {"evaluate": _lazy("steps.evaluate:evaluate")},
    "regraft.evaluation.report": {"write_report": _lazy("steps.report:write_report")},
    "regraft.evaluation.results": {
        "forget_verdict": _lazy("evaluation.run_outputs:forget_verdict"),
        "publish": _lazy("evaluation.run_outputs:publish"),
    },
    "regraft.feature_cache": {"FeatureCache": _lazy("storage.feature_cache:FeatureCache")},
    "regraft.images.audit": {"audit": _lazy("classification.audit.run:audit")},
    "regraft.images.classifier": {"fit_classifier": _lazy("tasks.images.features.classifier:fit_classifier")},
    "regraft.images.extract": {"extract_features": _lazy("tasks.images.features.extract:extract_features")},
    "regraft.inputs": {"check_inputs": _check_inputs, "find_listing": _lazy("steps.preprocess:find_listing")},
    "regraft.progress": {"step": _context.reported, "forget_failure": _context.forget_failure},
    "regraft.records.counting": {"verify": _lazy("records.count:verify")},
    "regraft.retraining.attempt": {"check_changes": _lazy("steps.check_changes:check_changes")},
    "regraft.retraining.conclude": {"conclude": _lazy("steps.conclude:conclude")},
    "regraft.retraining.promote": {"promote": _lazy("steps.promote:promote")},
    "regraft.task": {"task_named": _Task, "Start": _lazy("training.protocol:Start")},
    "regraft.training.fine_tune": {"fine_tune": _lazy("steps.fine_tune:fine_tune")},
}
