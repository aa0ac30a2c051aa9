"""What every pipeline has around its task's own steps: the ending, and with a registry the gate."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from kfp import dsl

from regraft.pipelines._resources import Steps
from regraft.settings import PATH_SETTINGS, REGISTRY_SETTINGS, Settings

# These cannot change a model, or do so only through the fingerprints of the data and the checkpoint.
_INCIDENTAL = {*PATH_SETTINGS, "registry", "max_shrink", "feature_cache_gb", "beam", "max_rejected"}
_RUN = dsl.PIPELINE_JOB_ID_PLACEHOLDER


class Outputs(NamedTuple):
    model: dsl.Model
    records: dsl.Dataset
    evaluation: dsl.Artifact
    metrics: dsl.Metrics
    confusion: dsl.ClassificationMetrics
    report: dsl.HTML


def as_pipeline(function: Callable[..., Any], name: str, gated: bool) -> Any:
    """A gated pipeline has no outputs, as it may train nothing. Any other has no registry settings."""
    signature = inspect.signature(function)
    kept = [p for p in signature.parameters.values() if gated or p.name not in REGISTRY_SETTINGS]
    returns = signature.empty if gated else Outputs
    function.__signature__ = inspect.Signature(kept, return_annotation=returns)  # type: ignore[attr-defined]
    return dsl.pipeline(function, name=name)


class Frame(contextlib.ExitStack):
    def __init__(self, steps: Steps, gated: bool, mode: str, parameters: dict[str, Any]) -> None:
        super().__init__()
        self._steps, self._gated, self._given = steps, gated, parameters
        names = sorted(parameters.keys() & Settings.model_fields.keys() - _INCIDENTAL - {"mode"})
        # Text, because kfp's local runner does not escape what it fills into a dictionary.
        self._settings = "\n".join([f"mode={mode}", *(f"{name}={parameters[name]}" for name in names)])

    def _own(self, *names: str) -> dict[str, Any]:
        return {name: self._given[name] for name in names if name in self._given}

    def __enter__(self) -> Self:
        if self._gated:
            last = self._steps.conclude(**self._own("registry", "results"), run=_RUN)
            self.enter_context(dsl.ExitHandler(last.set_caching_options(False)))
        return self

    def go_on_if_changed(self, checked: Any, records: Any) -> None:
        if self._gated:
            self._attempt = {"base": checked.outputs["base"], "settings": self._settings, "run": _RUN}
            self._began = checked.outputs["began"]
            changed = self._steps.check_changes(
                records=records, **self._own("registry", "max_shrink"), **self._attempt
            ).set_caching_options(False)
            # On a step's only output: the local runner takes a named one for false.
            self.enter_context(dsl.If(changed.output == True, "changed"))  # noqa: E712

    def end(self, model: Any, records: Any, code: Any, **findings: Any) -> Outputs | None:
        steps, cache = self._steps, self._own("work", "feature_cache_gb")
        scored = steps.evaluate(model=model, records=records, **cache, code=code).outputs
        shown = {"model": model, "records": records, "evaluation": scored["evaluation"]}
        if self._gated:
            gate = self._own("registry", "min_score", "max_drop")
            judged = steps.promote(
                **shown, **gate, **cache, **self._attempt, image=steps.image(), began=self._began
            )
            verdict = judged.set_caching_options(False).outputs["verdict"]
            steps.report(**shown, **findings, verdict=verdict).set_caching_options(False)
            return None
        page = steps.report(**shown, **findings, **self._own("results")).set_caching_options(False)
        return Outputs(
            model,
            records,
            scored["evaluation"],
            scored["metrics"],
            scored["confusion"],
            page.outputs["report"],
        )
