"""What the two services' runs share: the cache, retries, a test's faults, and the record of it all."""

import dataclasses
import json
import tempfile
import threading
import uuid
from pathlib import Path

from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2
from support.standins.graph import Step, TaskFailed, Walker
from support.standins.pods import Attempt, Exit


class Job(Walker):
    def __init__(self, service, request, spec, parameters, placeholders):
        super().__init__(spec, placeholders)
        self.service, self.request, self.parameters = service, request, parameters
        self.state = "pending"  # then "running", and "succeeded" or "failed"
        self.failure = ""
        self.steps = {}  # the Step of each task that succeeded, in order
        self.cached = set()  # those of them that came from the cache
        self.attempts = []
        self._lock = threading.Lock()

    def exit_codes(self, task):
        return [attempt.exit_code for attempt in self.attempts if attempt.task == task]

    def files(self, task, artifact):
        """What the store holds of a task's output: bytes by path."""
        return self.service.stores.files(self.steps[task].artifacts[artifact]["uri"])

    def explain(self):
        """For an assertion's message: the end of each failed attempt's log."""
        logs = (f"{a.task} ({a.exit_code}):\n{a.log[-3000:]}" for a in self.attempts if a.exit_code != 0)
        return "\n\n".join([self.failure, *logs])

    def finish(self):
        """Runs the job, or waits for the thread that does."""
        with self._lock:
            if self.state == "pending":
                self.state = "running"
                try:
                    self.walk(self.parameters, {})
                    self.state = "succeeded"
                except BaseException as error:
                    if not isinstance(error, TaskFailed):
                        self.service.crashes.append(error)
                    self.failure, self.state = str(error), "failed"
        return self

    def cache_key(self, task):
        raise NotImplementedError

    def retries(self, task, exit_code):
        """How many further attempts a task may have, if it ends like this."""
        return int(task.spec.get("retryPolicy", {}).get("maxRetryCount", 0))

    def output_folder(self, task):
        raise NotImplementedError

    def attempt(self, task, folder, scratch):
        """Calls `launch` once, and returns the Step. `folder` is the address for its outputs."""
        raise NotImplementedError

    def run_container(self, task):
        options = task.spec.get("cachingOptions", {})
        key = options.get("enableCache") and json.dumps(
            [self.spec["pipelineInfo"]["name"], self.cache_key(task)], sort_keys=True
        )
        if key in self.service.cache:
            self.cached.add(task.name)
        step = self.steps[task.name] = self.service.cache.get(key) or self._with_retries(task)
        if key:
            self.service.cache[key] = step
        return step

    def _with_retries(self, task):
        folder, retried = self.output_folder(task), 0  # every attempt has the same folder
        while True:
            try:
                with tempfile.TemporaryDirectory() as scratch:
                    return self.attempt(task, folder, Path(scratch))
            except Exited as exited:
                if retried >= self.retries(task, exited.code):
                    raise
                retried += 1

    def launch(self, task, pod):
        faults = self.service.faults[task.name]
        fault = faults.pop(0) if faults else None
        if fault and not fault.starts:
            ended = Exit(fault.code)
        else:
            ended = self.service.steps.run(pod, fault and fault.when)
            if fault and not fault.when:
                ended = dataclasses.replace(ended, code=ended.code or fault.code)
        self.attempts.append(Attempt(task.name, ended.code, ended.log, pod, ended.error))
        if ended.code != 0:
            raise Exited(task.name, ended.code)


class Exited(TaskFailed):
    def __init__(self, task, code):
        super().__init__(f"{task} exited with a non-zero status of {code}.")
        self.code = code


def new_artifacts(task, folder):
    """A task's outputs before it has run. Their names are new, so what reads them misses the cache."""
    return {
        name: {"name": uuid.uuid4().hex, "type": declared["artifactType"], "uri": f"{folder}/{name}"}
        for name, declared in task.outputs("artifacts").items()
    }


def executor_input(parameters, inputs, outputs, output_file):
    """What an orchestrator puts in place of {{$}}, as a dictionary."""

    def listed(named):
        return {name: {"artifacts": [artifact]} for name, artifact in named.items()}

    return {
        "inputs": {"parameterValues": parameters, "artifacts": listed(inputs)},
        "outputs": {"artifacts": listed(outputs), "outputFile": str(output_file)},
    }


def step_from(task, artifacts, written, other_parameters=None):
    """Reads an executor's output file as the services do, through its proto. So 3 comes back as 3.0."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    try:
        message = pipeline_spec_pb2.ExecutorOutput()
        json_format.ParseDict(json.loads(written or "{}", parse_constant=refuse), message)
    except (ValueError, json_format.ParseError) as error:
        raise TaskFailed(f"The outputs of {task.name} cannot be read: {error}") from None
    outputs = json_format.MessageToDict(message)
    parameters, made = outputs.get("parameterValues", {}) | (other_parameters or {}), {}
    if missing := task.outputs("parameters").keys() - parameters.keys():
        raise TaskFailed(f"{task.name} did not write its outputs {sorted(missing)}.")
    for name, artifact in artifacts.items():
        (told,) = outputs.get("artifacts", {}).get(name, {}).get("artifacts", [{}])
        made[name] = artifact | {
            "uri": told.get("uri") or artifact["uri"],
            "metadata": told.get("metadata", {}),
        }
    return Step(parameters, made, len(written))
