"""Makes a kfp pipeline of a task's graph, with a signature generated from its settings and components."""

import inspect
import pkgutil
from typing import Any

from kfp import dsl

from regraft import components
from regraft.pipelines._resources import Steps
from regraft.pipelines._shared_steps import Graph, Outputs
from regraft.settings import CommonSettings, Settings
from regraft.settings.base import Trait
from regraft.settings.model import Mode
from regraft.tasks import TASKS, task_named

_FOLDERS = {
    "work": "A folder that all steps share, for listings, caches and resume state.",
    "results": "A folder to copy the model, the scores and the report to.",
}


def build_pipeline(task: str, mode: Mode, gated: bool, steps: Steps | None = None) -> Any:
    """Returns a task's pipeline. A gated one takes a registry, and has no outputs as it may train nothing."""
    chosen, wire = task_named(task), pkgutil.resolve_name(f"{TASKS[task].graph}:graph")
    fields = CommonSettings.model_fields | chosen.settings.model_fields
    left_out = CommonSettings.names_with(Trait.RUNNER) + ([] if gated else Settings.names_with(Trait.GATE))
    descriptions = _FOLDERS | {name: fields[name].description for name in fields if name not in left_out}
    defaults = Settings(mode=mode).parameters(task)
    parameters = [_parameter(name, defaults) for name in descriptions]
    parameters.sort(key=lambda parameter: parameter.default is not parameter.empty)

    def pipeline(*channels: Any) -> Outputs | None:
        inputs = dict(zip((parameter.name for parameter in parameters), channels, strict=True))
        with Graph(steps or Steps(), task, mode, gated, inputs) as graph:
            return wire(graph)

    arguments = "".join(f"    {name}: {text}\n" for name, text in descriptions.items())
    pipeline.__doc__ = f"Trains and evaluates a model for {chosen.title}.\n\nArgs:\n{arguments}"
    returns = inspect.Signature.empty if gated else Outputs
    pipeline.__signature__ = inspect.Signature(parameters, return_annotation=returns)  # type: ignore[attr-defined]
    name = f"regraft-{task}-{mode}" if len(chosen.defaults) > 1 else f"regraft-{task}"
    return dsl.pipeline(pipeline, name=name)


def _parameter(name: str, defaults: dict[str, Any]) -> inspect.Parameter:
    """Returns a setting as the components declare it, with the task's default."""
    for component in components.__all__:
        parameter = inspect.signature(getattr(components, component).python_func).parameters.get(name)
        if parameter and parameter.annotation in (str, int, float, bool):
            if name in ("data", "work"):
                return parameter.replace(default=parameter.empty)
            default = "" if parameter.default is parameter.empty else parameter.default
            return parameter.replace(default=parameter.annotation(defaults.get(name, default)))
    raise TypeError(f"No component takes the setting {name}. Add it to the signature of one.")
