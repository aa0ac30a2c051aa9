"""Walks a compiled pipeline's graph, one task at a time. A subclass says how a container runs."""

import graphlib
import json
import re
import types
from dataclasses import dataclass

_PLACEHOLDER = re.compile(r"\{\{\$\.(.+?)\}\}")
_OPERATORS = {"!(": "not (", "&&": "and", "||": "or"}


@dataclass(frozen=True)
class Step:
    parameters: dict  # its outputs by name; a lone return value is "Output"
    artifacts: dict  # its outputs by name, each a dictionary with "uri" and "metadata"
    size: int = 0  # bytes in its JSON of outputs, which Vertex AI limits


@dataclass(frozen=True)
class Task:
    name: str
    spec: dict  # its entry in the graph
    component: dict
    container: dict
    parameters: dict
    artifacts: dict

    def outputs(self, kind):
        """The declared "parameters" or "artifacts"."""
        return self.component.get("outputDefinitions", {}).get(kind, {})


class TaskFailed(Exception):
    """Any other exception is the stand-in's own, and ends the walk."""


class Walker:
    fails_fast = True  # whether a failure also stops the tasks that do not depend on it
    exit_tasks_count = True  # whether a failed exit task fails its graph

    def __init__(self, spec, placeholders):
        self.spec, self.placeholders = spec, placeholders
        # By task name: "running", "succeeded", "failed" or "skipped". One that was never reached is absent.
        self.states = {}

    def walk(self, parameters, artifacts):
        root = self.spec["root"]
        return self._dag(root["dag"], with_defaults("root", root, parameters), artifacts)

    def run_container(self, task):
        """Returns a Step, or raises TaskFailed."""
        raise NotImplementedError

    def order(self, tasks):
        """Yields each task's name, with those of the tasks that it waits for."""
        after = {name: task.get("dependentTasks", []) for name, task in tasks.items()}
        return ((name, after[name]) for name in graphlib.TopologicalSorter(after).static_order())

    def exit_task_runs(self, upstream_ran):
        return True

    def constant(self, text, values):
        """Fills the placeholders in a constant of a task whose inputs are `values`."""
        known = self.placeholders | parameter_placeholders(values)
        return _PLACEHOLDER.sub(lambda match: known.get(match[1], match[0]), text)

    def final_status(self, producer, error):
        status = {
            "state": "FAILED" if error else "SUCCEEDED",
            "pipelineJobResourceName": self.placeholders.get("pipeline_job_resource_name", ""),
            "pipelineTaskName": producer,
        }
        return status | ({"error": {"code": 9, "message": str(error)}} if error else {})

    def _dag(self, dag, parameters, artifacts):
        tasks, made, errors = dag["tasks"], {}, {}
        for name, after in self.order(tasks):
            if is_exit := is_exit_task(tasks[name]):
                if not self.exit_task_runs({*made, *errors} >= set(after)):
                    continue
            elif (errors and self.fails_fast) or not made.keys() >= set(after):
                continue
            try:
                values = self._parameters(tasks[name], parameters, made, errors)
                if not _holds(tasks[name].get("triggerPolicy", {}).get("condition", "true"), values):
                    self.states[name] = "skipped"
                    continue
                self.states[name] = "running"
                made[name] = self._task(name, tasks[name], values, _artifacts(tasks[name], artifacts, made))
                self.states[name] = "succeeded"
            except TaskFailed as error:
                self.states[name] = "failed"
                if self.exit_tasks_count or not is_exit:
                    errors[name] = error
        if errors:
            raise next(iter(errors.values()))
        return _outputs_of(dag, made)

    def _task(self, name, spec, parameters, artifacts):
        if spec.keys() & {"parameterIterator", "artifactIterator"}:
            raise NotImplementedError(f"{name} is a loop.")
        component = self.spec["components"][spec["componentRef"]["name"]]
        parameters = with_defaults(name, component, parameters)
        if "dag" in component:
            return self._dag(component["dag"], parameters, artifacts)
        executor = self.spec["deploymentSpec"]["executors"][component["executorLabel"]]
        if importer := executor.get("importer"):
            found = {"name": parameters["uri"], "uri": parameters["uri"], "type": importer["typeSchema"]}
            return Step({}, {"artifact": found | {"metadata": importer.get("metadata", {})}})
        return self.run_container(Task(name, spec, component, executor["container"], parameters, artifacts))

    def _parameters(self, task, outer, made, errors):
        values, constants = {}, {}
        for name, source in task.get("inputs", {}).get("parameters", {}).items():
            if output := source.get("taskOutputParameter"):
                # A task that ignores a failure upstream is left with its own default.
                if producer := made.get(output["producerTask"]):
                    values[name] = producer.parameters[output["outputParameterKey"]]
            elif status := source.get("taskFinalStatus"):
                values[name] = self.final_status(status["producerTask"], errors.get(status["producerTask"]))
            elif "componentInputParameter" in source:
                values[name] = outer[source["componentInputParameter"]]
            else:
                constants[name] = source["runtimeValue"]["constant"]
        return values | {
            name: self.constant(value, constants | values) if isinstance(value, str) else value
            for name, value in constants.items()
        }


def is_exit_task(task):
    """An exit handler's task, or one that ignores a failure upstream: they compile alike."""
    return task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"


def parameter_placeholders(values):
    return {
        f"inputs.parameters['{name}']": value if isinstance(value, str) else json.dumps(value)
        for name, value in values.items()
    }


def with_defaults(name, component, given):
    values = dict(given)
    for key, declared in component.get("inputDefinitions", {}).get("parameters", {}).items():
        if key not in given and "defaultValue" not in declared and not declared.get("isOptional"):
            raise ValueError(f"{name} needs the parameter {key}.")
        value = given.get(key, declared.get("defaultValue"))
        # A spec holds every number as a double.
        is_whole = declared["parameterType"] == "NUMBER_INTEGER" and value is not None
        values[key] = int(value) if is_whole else value
    return values


def _artifacts(task, outer, made):
    found = {}
    for name, source in task.get("inputs", {}).get("artifacts", {}).items():
        if output := source.get("taskOutputArtifact"):
            if producer := made.get(output["producerTask"]):
                found[name] = producer.artifacts[output["outputArtifactKey"]]
        elif source["componentInputArtifact"] in outer:
            found[name] = outer[source["componentInputArtifact"]]
    return found


def _outputs_of(dag, made):
    """Of the branches that an output may come from, only one has run."""
    parameters, artifacts = {}, {}
    for name, output in dag.get("outputs", {}).get("parameters", {}).items():
        sources = output.get("valueFromOneof", {}).get("parameterSelectors") or [output["valueFromParameter"]]
        (source,) = (source for source in sources if source["producerSubtask"] in made)
        parameters[name] = made[source["producerSubtask"]].parameters[source["outputParameterKey"]]
    for name, output in dag.get("outputs", {}).get("artifacts", {}).items():
        (source,) = (source for source in output["artifactSelectors"] if source["producerSubtask"] in made)
        artifacts[name] = made[source["producerSubtask"]].artifacts[source["outputArtifactKey"]]
    return Step(parameters, artifacts)


def _holds(condition, values):
    """What kfp writes of the Common Expression Language is Python, but for a few operators and names."""
    python = re.sub(r"'[^']*'|!\(|&&|\|\|", lambda match: _OPERATORS.get(match[0], match[0]), condition)
    names = {"inputs": types.SimpleNamespace(parameter_values=values), "true": True, "false": False}
    return eval(python, {"__builtins__": {"int": int, "double": float}}, names)
