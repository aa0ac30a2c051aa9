"""The batch prediction pipeline, for every task."""

import contextlib
import inspect
from typing import Any

from kfp import dsl

from regraft import components
from regraft.pipelines._resources import Steps

_ARTIFACTS = ("dataset", "predictions", "report", "metrics", "trained")


def batch_prediction(placed: Steps | None = None) -> Any:
    """Builds the pipeline from a model and data to predictions and a verdict on drift.

    Args:
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are those of `batch_predict`, and `max_rejected`.
    """
    steps = placed or Steps()
    component = components.batch_predict
    declared = inspect.signature(component.python_func).parameters
    parameters = [parameter for name, parameter in declared.items() if name not in _ARTIFACTS]
    parameters[0] = declared["data"].replace(default=inspect.Parameter.empty)

    def pipeline(*channels: Any) -> None:
        named = {parameter.name: value for parameter, value in zip(parameters, channels, strict=True)}
        max_rejected = named.pop("max_rejected")
        with contextlib.ExitStack() as stack:
            if steps.notify:
                stack.enter_context(dsl.ExitHandler(steps.email()))
            # Never cached: the data and a registry's current model change behind their paths.
            predictions = steps.batch_predict(**named).outputs["predictions"]
            # A step of its own, or each retry would predict everything again.
            steps.check_drift(
                predictions=predictions, fail_on_drift=named["fail_on_drift"], max_rejected=max_rejected
            )

    parameters.append(inspect.signature(components.check_drift.python_func).parameters["max_rejected"])
    specs = component.component_spec.inputs | components.check_drift.component_spec.inputs
    described = "".join(f"    {p.name}: {specs[p.name].description}\n" for p in parameters)
    pipeline.__doc__ = f"Predicts every row of some data, and checks for drift.\n\nArgs:\n{described}"
    pipeline.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return dsl.pipeline(pipeline, name="regraft-batch-prediction")
