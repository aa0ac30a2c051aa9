"""The training pipeline of any task, with a signature that follows from its settings."""

import inspect
from typing import Any

from kfp import dsl

from regraft import components
from regraft.pipelines._graph import Graph, Outputs
from regraft.pipelines._resources import Steps
from regraft.settings.base import Trait
from regraft.settings.classifier import search_of
from regraft.settings.model import Mode
from regraft.tasks import task_named
from regraft.tasks.settings import RunOptions, Settings

_FOLDERS = {
    "work": "A folder that all steps share, for listings, caches and resume state.",
    "results": "A folder to copy the model, the scores and the report to.",
}


def build_pipeline(task: str, mode: Mode, gated: bool, steps: Steps | None = None) -> Any:
    """Returns a task's pipeline. A gated one takes a registry, and has no outputs as it may train nothing."""
    chosen = task_named(task)
    fields = RunOptions.model_fields | chosen.settings.model_fields
    left_out = Settings.names_with(Trait.RUNNER, *([] if gated else [Trait.GATE]))
    taken = {name for step in components.__all__ for name in getattr(components, step).component_spec.inputs}
    descriptions = _FOLDERS | {
        name: fields[name].description for name in fields if name not in left_out and name in taken
    }
    defaults = Settings(mode=mode).parameters(task)
    if search := defaults.get("search"):
        # Whoever runs the pipeline may name these, which no step could tell from their defaults.
        defaults["search"] = search_of(set(search.split(",")) - {"model", "size"})
    parameters = [_parameter(name, defaults) for name in descriptions]
    parameters.sort(key=lambda parameter: parameter.default is not parameter.empty)

    def pipeline(*channels: Any) -> Outputs | None:
        inputs = dict(zip((parameter.name for parameter in parameters), channels, strict=True))
        with Graph(steps or Steps(), task, mode, gated, inputs) as graph:
            return graph.train(chosen)

    arguments = "".join(f"    {name}: {text}\n" for name, text in descriptions.items())
    pipeline.__doc__ = f"Trains and evaluates a model for {chosen.title}.\n\nArgs:\n{arguments}"
    returns = inspect.Signature.empty if gated else Outputs
    pipeline.__signature__ = inspect.Signature(parameters, return_annotation=returns)  # type: ignore[attr-defined]
    name = f"regraft-{task}-{mode}" if len(chosen.defaults) > 1 else f"regraft-{task}"
    return dsl.pipeline(pipeline, name=name)


def _parameter(name: str, defaults: dict[str, Any]) -> inspect.Parameter:
    """Returns a setting as the components declare it, with the task's default."""
    declared = (
        inspect.signature(getattr(components, step).python_func).parameters for step in components.__all__
    )
    parameter = next(p[name] for p in declared if name in p and p[name].annotation in (str, int, float, bool))
    if name in ("data", "work"):
        return parameter.replace(default=parameter.empty)
    default = "" if parameter.default is parameter.empty else parameter.default
    return parameter.replace(default=parameter.annotation(defaults.get(name, default)))


def image_classification(mode: Mode = "fine-tune", gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from labelled images to an evaluated classifier.

    Args:
        mode: "fine-tune", "features" or "scratch".
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("images", mode, gated, placed)


def question_answering(gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from questions and a BERT checkpoint to an evaluated model.

    Args:
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("qa", "fine-tune", gated, placed)


def text_classification(mode: Mode = "fine-tune", gated: bool = False, placed: Steps | None = None) -> Any:
    """Builds the pipeline from labelled texts to an evaluated classifier.

    Args:
        mode: "fine-tune" or "features".
        gated: Whether it takes a `registry`, and promotes the model there. It then has no outputs.
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are `work`, `results` and the settings of `regraft run` that apply.
    """
    return build_pipeline("text", mode, gated, placed)
