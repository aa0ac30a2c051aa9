"""A run on Vertex AI Pipelines. Nothing copies artifacts, and the step's user cannot write to /gcs."""

import json
import uuid
from pathlib import Path

from support.standins.graph import Step, TaskFailed, is_exit_task
from support.standins.job import Job, executor_input, new_artifacts, step_from
from support.standins.pods import Pod
from support.standins.service import Refused, check_spec

MAX_OUTPUT_BYTES = 131_072
_GOOGLES = "google_cloud_pipeline_components.container.v1"
_EMAIL, _CUSTOM_JOB = f"{_GOOGLES}.vertex_notification_email.executor", f"{_GOOGLES}.custom_job.launcher"
_STATES = {"skipped": "NOT_TRIGGERED"}


class VertexJob(Job):
    """`request` is the PipelineJob. `emails` lists the recipients and the state of each one sent."""

    def __init__(self, vertex, request, name):
        spec, runtime = request["pipelineSpec"], request.get("runtimeConfig", {})
        parameters = runtime.get("parameterValues", {})
        # This also refuses the platform spec, which is no part of a PipelineSpec.
        check_spec(spec, parameters)
        _refuse_nested_exit_handlers(spec, spec["root"])
        self.name, self.id, self.root = name, name.rpartition("/")[2], runtime.get("gcsOutputDirectory", "")
        if not self.root.startswith("gs://"):
            raise Refused(400, "The output directory must be in Cloud Storage.")
        self.fails_fast = runtime.get("failurePolicy") in (2, "PIPELINE_FAILURE_POLICY_FAIL_FAST")
        self.emails = []
        names = {
            "pipeline_job_uuid": str(uuid.uuid4().int >> 65),
            "pipeline_job_name": self.id,
            "pipeline_job_resource_name": name,
            "pipeline_root": self.root,
        }
        super().__init__(vertex, request, spec, parameters, names)

    def cache_key(self, task):
        return [
            task.parameters,
            {name: artifact["name"] for name, artifact in task.artifacts.items()},
            task.component.get("outputDefinitions"),
            [task.container.get(part) for part in ("image", "command", "args", "env")],
        ]

    def output_folder(self, task):
        return f"{self.root.rstrip('/')}/123456789/{self.id}/{task.name}_{uuid.uuid4().int >> 65}"

    def attempt(self, task, folder, scratch):
        container, launchers = task.container, {}
        if _EMAIL in container.get("command", []):
            status = task.parameters["pipeline_task_final_status"]
            self.emails.append((task.parameters["recipients"], status["state"]))
            return Step({}, {})
        env = {}
        if _CUSTOM_JOB in container.get("command", []):
            # Only the chief runs, whatever the number of workers.
            container = task.parameters["worker_pool_specs"][0]["container_spec"]
            env["CLUSTER_SPEC"] = json.dumps({"task": {"type": "workerpool0", "index": 0}})
            launchers["gcp_resources"] = json.dumps({"resources": [{"resourceType": "CustomJob"}]})
        env |= {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}

        outputs, address = new_artifacts(task, folder), f"{folder}/executor_output.json"
        # In this process the step's command does not run, so nothing could send the file to the bucket.
        isolated = self.service.steps.isolated
        file = address.replace("gs://", "/gcs/", 1) if isolated else scratch / "executor_output.json"
        parameters = {name: value for name, value in task.parameters.items() if value is not None}
        given = json.dumps(executor_input(parameters, task.artifacts, outputs, file))
        args = [given if text in ("{{$}}", "{{$.json_escape[1]}}") else text for text in container["args"]]
        image = container.get("image") or container["image_uri"]
        self.launch(task, Pod(image, container["command"], args, env, read_only=("/gcs",)))

        written = self.service.stores.files(address).get("", b"") if isolated else Path(file).read_bytes()
        if len(written) > MAX_OUTPUT_BYTES:
            raise TaskFailed(f"The outputs of {task.name} are over the limit of {MAX_OUTPUT_BYTES} bytes.")
        return step_from(task, outputs, written, launchers)

    def described(self):
        """The PipelineJob, as `get` returns it."""
        state, states = self.state, dict(self.states)
        details = [{"taskId": 1, "taskName": self.id, "state": state.upper()}]
        for number, (name, task_state) in enumerate(states.items(), 2):
            told = "SKIPPED" if name in self.cached else _STATES.get(task_state, task_state.upper())
            details.append({"taskId": number, "parentTaskId": 1, "taskName": name, "state": told})
            if task_state == "failed" and (codes := self.exit_codes(name)) and codes[-1] != 0:
                message = f"The replica workerpool0-0 exited with a non-zero status of {codes[-1]}."
                details[-1]["error"] = {"code": 3, "message": message}
        job = {"name": self.name, "state": f"PIPELINE_STATE_{state.upper()}"}
        if state == "failed":
            job["error"] = {"code": 9, "message": f"The DAG failed because some tasks failed. {self.failure}"}
        return self.request | job | {"jobDetail": {"taskDetails": details}}


def _refuse_nested_exit_handlers(spec, component, inside=False):
    tasks = component.get("dag", {}).get("tasks", {})
    awaited = {
        name for task in tasks.values() if is_exit_task(task) for name in task.get("dependentTasks", [])
    }
    for name, task in tasks.items():
        is_handler = name in awaited and name.startswith("exit-handler")
        if is_handler and inside:
            raise Refused(400, f"The exit handler {name} is inside another.")
        _refuse_nested_exit_handlers(
            spec, spec["components"][task["componentRef"]["name"]], inside or is_handler
        )
