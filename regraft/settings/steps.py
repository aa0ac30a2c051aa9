"""The table of steps, with what shared code needs to know about each."""

from typing import Literal, NamedTuple

Step = Literal[
    "check_inputs",
    "preprocess",
    "count_records",
    "check_changes",
    "strip_head",
    "extract_features",
    "audit_data",
    "fit_classifier",
    "fine_tune",
    "evaluate",
    "promote",
    "report",
    "conclude",
    "batch_predict",
    "check_drift",
    "export_model",
]


class StepTraits(NamedTuple):
    """The defaults suit a light step that is safe to repeat.

    Attributes:
        runs_network: Whether it can use a GPU.
        on_beam: Whether --beam moves its work to other machines.
        is_cached: Whether kfp may reuse its outputs. Not if it reads or writes more than its artifacts.
        is_retried: False for one that fails on purpose.
        starts_early: Whether a local run starts it without waiting for TensorFlow's import.
        fixed_seconds: What it takes with any data, to build, trace and save its network.
    """

    runs_network: bool = False
    on_beam: bool = False
    is_cached: bool = True
    is_retried: bool = True
    starts_early: bool = False
    fixed_seconds: int = 2


STEPS: dict[str, StepTraits] = {
    "check_inputs": StepTraits(is_cached=False, starts_early=True),
    "preprocess": StepTraits(on_beam=True, starts_early=True),
    "count_records": StepTraits(starts_early=True),
    "check_changes": StepTraits(is_cached=False, starts_early=True),
    "strip_head": StepTraits(starts_early=True),
    "extract_features": StepTraits(runs_network=True, on_beam=True, fixed_seconds=15),
    "audit_data": StepTraits(),
    "fit_classifier": StepTraits(fixed_seconds=12),
    "fine_tune": StepTraits(runs_network=True, fixed_seconds=30),
    "evaluate": StepTraits(runs_network=True, fixed_seconds=8),
    "promote": StepTraits(runs_network=True, is_cached=False),
    "report": StepTraits(is_cached=False),
    "conclude": StepTraits(is_cached=False, is_retried=False, starts_early=True),
    "batch_predict": StepTraits(runs_network=True, on_beam=True, is_cached=False),
    "check_drift": StepTraits(is_cached=False, is_retried=False),
    "export_model": StepTraits(),
}
