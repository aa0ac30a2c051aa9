"""The training graph, which follows from a task's `TaskSpec`."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from kfp import dsl

from regraft import components
from regraft.pipelines._resources import Steps
from regraft.settings.base import PATH_TRAITS, Trait
from regraft.settings.model import Mode
from regraft.tasks.base import TaskSpec
from regraft.tasks.settings import Settings

_RUN = dsl.PIPELINE_JOB_ID_PLACEHOLDER


class Outputs(NamedTuple):
    model: dsl.Model
    records: dsl.Dataset
    evaluation: dsl.Artifact
    metrics: dsl.Metrics
    confusion: dsl.ClassificationMetrics
    report: dsl.HTML


class Graph(contextlib.ExitStack):
    """A pipeline being built. It begins with check_inputs, whose outputs are `checked`.

    `graph.fine_tune(records=...)` adds that component. Each input that the call leaves out is wired to the
    pipeline's input of the same name, or to check_inputs' output of that name (`data` to its listing).
    So a graph names only the artifacts that flow between steps. Take each by name, from `outputs`: on
    Vertex AI a step may be a custom job, which has one output more.
    """

    def __init__(self, steps: Steps, task: str, mode: Mode, gated: bool, inputs: dict[str, Any]) -> None:
        super().__init__()
        self.mode = mode
        self._steps = steps
        self._gated = gated
        self._data = inputs["data"]
        self._inputs = inputs | {"task": task, "mode": mode, "run": _RUN}
        self._inputs["recorded"] = _recorded_settings(mode, inputs) if gated else ""
        # Neither Kubeflow's status of a run nor Vertex AI's e-mail takes notice of a failed exit task.
        self._concludes_in_graph = steps.platform == "kubeflow" or bool(steps.notify)

    def __getattr__(self, component: str) -> Callable[..., Any]:
        declared = getattr(components, component).component_spec.inputs
        wired = {name: value for name, value in self._inputs.items() if name in declared}
        return lambda **arguments: getattr(self._steps, component)(**wired | arguments)

    def __enter__(self) -> Self:
        if self._gated:
            handler = dsl.ExitHandler(self.conclude())
            if self._steps.notify:
                # A second exit task, since one exit handler may not hold another.
                self.callback(lambda: self._steps.email().after(handler).ignore_upstream_failure())
            self.enter_context(handler)
        # Never cached: its outputs are what makes every later cache key follow the content.
        self.checked = self.check_inputs().outputs
        names = ("checkpoint", "checkpoint_fingerprint", "image_size", "code", "base", "began", "settings")
        self._inputs |= {name: self.checked[name] for name in names} | {"data": self.checked["listing"]}
        return self

    def train(self, task: TaskSpec) -> Outputs | None:
        """Adds every step after check_inputs."""
        backbone = {"backbone": self.strip_head().outputs["backbone"]} if task.needs_backbone else {}
        has_head = task.frozen_features and self.mode != "scratch"
        records = self.preprocess(**backbone, for_training=True, cross_validate=has_head).outputs["records"]
        self._continue_if_changed(records)
        counted = self.count_records(records=records)
        if self.mode == "scratch":
            start = {"scratch_model": self.checked["checkpoint"]}
        else:
            start = {"start": backbone["backbone"] if backbone else self.strip_head().outputs["backbone"]}
            if task.frozen_features:
                return self._classify(records, start["start"], counted)
        return self._finish(self.fine_tune(records=records, **start).after(counted).outputs["model"], records)

    def _continue_if_changed(self, records: Any) -> None:
        """With a registry, makes every later step depend on there being something new to train on."""
        if self._gated:
            changed = self.check_changes(records=records)
            if self._concludes_in_graph:
                with dsl.If(changed.outputs["Output"] == False, "unchanged"):  # noqa: E712
                    self.conclude()
            # On a step's only output: the local runner takes a named one for false.
            self.enter_context(dsl.If(changed.outputs["Output"] == True, "changed"))  # noqa: E712

    def _classify(self, records: Any, backbone: Any, counted: Any) -> Outputs | None:
        """Adds a classifier's steps: frozen features, their audit, a head, any fine-tuning, and the rest."""
        tuning = self.mode == "fine-tune"
        extracted = self.extract_features(records=records, backbone=backbone, for_fine_tuning=tuning)
        features = extracted.after(counted).outputs["features"]
        findings = self.audit_data(features=features).outputs["findings"]
        trained = self.fit_classifier(features=features, backbone=backbone, for_fine_tuning=tuning)
        if tuning:
            start = trained.outputs["model"]
            trained = self.fine_tune(
                records=records, start=start, features=features, backbone=backbone
            ).after(counted)
        return self._finish(trained.outputs["model"], records, findings=findings)

    def _finish(self, model: Any, records: Any, **findings: Any) -> Outputs | None:
        """Adds evaluate, promote if there is a registry, and report."""
        # Here `split` is the one to score, and not the pipeline's percentages.
        scored = self.evaluate(model=model, records=records, split="test").outputs
        evaluated = {"model": model, "records": records, "evaluation": scored["evaluation"]}
        described = evaluated | findings | {"data": self._data}
        if self._gated:
            promoted = self.promote(**described, image=self._steps.image())
            verdict = promoted.outputs["verdict"]
            # conclude copies the results, and tracks the run.
            reported = self.report(**described, verdict=verdict, results="", mlflow="")
            if self._concludes_in_graph:
                self.conclude().after(reported)
            return None
        report = self.report(**described).outputs["report"]
        return Outputs(**evaluated, metrics=scored["metrics"], confusion=scored["confusion"], report=report)


def _recorded_settings(mode: Mode, inputs: dict[str, Any]) -> str:
    """Returns a line like epochs=3 for each setting that can change the model.

    Kubeflow's launcher fills values into such text unescaped, so a quote or a tab would break the step.
    check_inputs takes every setting that can hold one, and fills those in itself.
    """
    ignored = Settings.names_with(Trait.INCIDENTAL, *PATH_TRAITS)
    names = sorted(inputs.keys() & Settings.model_fields.keys() - {*ignored})
    checked = {
        name for name, spec in components.check_inputs.component_spec.inputs.items() if spec.type == "String"
    }
    return "\n".join(
        [f"mode={mode}", *(name if name in checked else f"{name}={inputs[name]}" for name in names)]
    )
