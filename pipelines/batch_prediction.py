"""The batch prediction pipeline, for every task."""

import contextlib
import inspect
from typing import Any

from kfp import dsl

from regraft import components
from regraft.pipelines._resources import Steps

_ARTIFACTS = ("predictions", "report", "metrics", "trained")


def batch_prediction(placed: Steps | None = None) -> Any:
    """Builds the pipeline from a model and data to predictions and a verdict on drift.

    Args:
        placed: Gives the steps their images and machines. By default, they suit kfp's local runner.

    Returns:
        A kfp pipeline whose parameters are those of `batch_predict`, and `fail_on_drift`.
    """
    steps, component = placed or Steps(), components.batch_predict
    declared = inspect.signature(component.python_func).parameters
    parameters = [parameter for name, parameter in declared.items() if name not in _ARTIFACTS]

    def pipeline(*channels: Any) -> None:
        *inputs, fail_on_drift = channels
        with contextlib.ExitStack() as stack:
            if steps.notify:
                stack.enter_context(dsl.ExitHandler(steps.email()))
            # Never cached: the data and a registry's current model change behind their paths.
            named = {parameter.name: value for parameter, value in zip(parameters, inputs, strict=True)}
            predictions = steps.batch_predict(**named).set_caching_options(False).outputs["predictions"]
            # A step of its own, or each retry would predict everything again.
            steps.check_drift(predictions=predictions, fail_on_drift=fail_on_drift).set_caching_options(False)

    described = "".join(
        f"    {p.name}: {component.component_spec.inputs[p.name].description}\n" for p in parameters
    )
    pipeline.__doc__ = (
        f"Predicts every row of some data, and checks for drift.\n\nArgs:\n{described}"
        "    fail_on_drift: Fail if the inputs have drifted, once the results are written.\n"
    )
    switch = parameters[0].replace(name="fail_on_drift", annotation=bool, default=False)
    pipeline.__signature__ = inspect.Signature([*parameters, switch])  # type: ignore[attr-defined]
    return dsl.pipeline(pipeline, name="regraft-batch-prediction")
