"""Runs a compiled pipeline in this process, from the spec's own text.

Each step is the function source in its container's command, called by kfp's own executor. So a spec that an
earlier release compiled runs that release's step bodies against today's library, as a schedule would.
Nothing is cached or retried, and nothing is copied. `standins` adds what each service does.
"""

import json
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from kfp import compiler
from support.standins import in_process, job
from support.standins.graph import Step, TaskFailed, Walker
from support.standins.pods import Pod


@dataclass
class Run:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    steps: dict[str, Step] = field(default_factory=dict)  # those that finished, in order, by task name
    kill_after: str = ""  # a task's name


class Killed(BaseException):
    """Ends a run between two steps, with no exit task, as killing the runner does."""


def read_spec(path):
    """A second document, if there is one, holds a platform's settings."""
    return next(yaml.load_all(Path(path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def compiled(pipeline):
    """The spec of a pipeline, or of one component."""
    with tempfile.TemporaryDirectory() as scratch:
        compiler.Compiler().compile(pipeline, f"{scratch}/pipeline.json")
        return json.loads(Path(scratch, "pipeline.json").read_bytes())


def execute(spec, root, parameters=None, artifacts=None, run=None):
    """Runs the spec's steps one by one.

    After a step fails only exit tasks run, and then its error is raised.

    Args:
        spec: A compiled pipeline, as a dictionary.
        root: A local folder or a gs:// address. An output artifact goes to root/TASK/NAME.
        parameters: Values for the pipeline's parameters, over its defaults.
        artifacts: The address of each input artifact, by name.
        run: A Run to fill in: to choose the job's id, or to see what finished before a failure.

    Returns:
        The Run.
    """
    run, parameters = run or Run(), parameters or {}
    if unknown := parameters.keys() - spec["root"].get("inputDefinitions", {}).get("parameters", {}).keys():
        raise ValueError(f"The pipeline has no parameters {sorted(unknown)}.")
    given = {name: {"uri": str(uri), "metadata": {}} for name, uri in (artifacts or {}).items()}
    try:
        _Runner(spec, str(root), run).walk(parameters, given)
    except TaskFailed as failure:
        error = failure.__cause__
    else:
        return run
    raise error


def executor_input(component, parameters, artifacts, folder, output_file):
    """What an orchestrator puts in place of {{$}}. The step's output artifacts go in `folder`."""
    outputs = {
        name: {"name": name, "type": declared["artifactType"], "uri": f"{folder}/{name}", "metadata": {}}
        for name, declared in component.get("outputDefinitions", {}).get("artifacts", {}).items()
    }
    return json.dumps(job.executor_input(parameters, artifacts, outputs, output_file))


class _Runner(Walker):
    def __init__(self, spec, root, run):
        super().__init__(spec, {"pipeline_job_uuid": run.id, "pipeline_root": root})
        self._root, self._run = root, run

    def run_container(self, task):
        try:
            self._run.steps[task.name] = self._step(task)
        except Exception as error:
            raise TaskFailed(str(error)) from error
        if task.name == self._run.kill_after:
            raise Killed
        return self._run.steps[task.name]

    def _step(self, task):
        container, folder = task.container, f"{self._root}/{task.name}"
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "executor_output.json")
            given = executor_input(task.component, task.parameters, task.artifacts, folder, file)
            args = [given if text == "{{$}}" else text for text in container.get("args", [])]
            env = {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}
            in_process.call(Pod(container["image"], container["command"], args, env))
            written = file.read_bytes()
        outputs = json.loads(written)
        made = {
            key: listed["artifacts"][0] | {"type": task.outputs("artifacts")[key]["artifactType"]}
            for key, listed in outputs.get("artifacts", {}).items()
        }
        return Step(outputs.get("parameterValues", {}), made, len(written))
