"""The steps that end every pipeline, and what it gives."""

from typing import Any, NamedTuple

from kfp import dsl

from regraft import components


class Outputs(NamedTuple):
    model: dsl.Model
    records: dsl.Dataset
    evaluation: dsl.Artifact
    metrics: dsl.Metrics
    confusion: dsl.ClassificationMetrics
    report: dsl.HTML


def evaluated(model: Any, records: Any, code: Any) -> Outputs:
    scored = components.evaluate(model=model, records=records, code=code).outputs
    page = components.report(model=model, records=records, evaluation=scored["evaluation"])
    page.set_caching_options(False)
    return Outputs(
        model, records, scored["evaluation"], scored["metrics"], scored["confusion"], page.outputs["report"]
    )
