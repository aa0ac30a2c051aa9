"""The steps that end every pipeline, and what it gives."""

from typing import Any, NamedTuple

from kfp import dsl


class Outputs(NamedTuple):
    model: dsl.Model
    records: dsl.Dataset
    evaluation: dsl.Artifact
    metrics: dsl.Metrics
    confusion: dsl.ClassificationMetrics
    report: dsl.HTML


def evaluated(steps: Any, model: Any, records: Any, results: Any, code: Any) -> Outputs:
    scored = steps.evaluate(model=model, records=records, code=code).outputs
    page = steps.report(model=model, records=records, evaluation=scored["evaluation"], results=results)
    page.set_caching_options(False)
    return Outputs(
        model, records, scored["evaluation"], scored["metrics"], scored["confusion"], page.outputs["report"]
    )
