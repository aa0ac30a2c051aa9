"""Submits and polls runs on a Kubeflow Pipelines 2 endpoint."""

from regraft.runners.compile import PipelineSpec
from regraft.runners.kubeflow_client import Connection
from regraft.runners.service import Status, state_of
from regraft.settings.cloud import Cloud


class Kubeflow:
    def __init__(self, cloud: Cloud) -> None:
        self._connection = Connection(cloud)
        self._run = ""

    def submit(self, pipeline: PipelineSpec, name: str, root: str) -> str:
        with self._connection.run_arguments(pipeline, name, root) as arguments:
            self._run = self._connection.client.run_pipeline(**arguments).run_id
        return f"{str(self._connection.cloud.endpoint).rstrip('/')}/#/runs/details/{self._run}"

    def status(self) -> Status:
        run = self._connection.get_run(self._run)
        tasks = (run.run_details and run.run_details.task_details) or []
        # Here a skipped step is one that was never reached. A cache hit shows as a success.
        steps = {task.display_name: state_of(task.state) for task in tasks if task.state != "SKIPPED"}
        error = (run.error and run.error.message) or ""
        if not error and steps.get("check-inputs") == "failed":  # and so, perhaps, could not say why
            error = "The first step failed. Check --image, --store-endpoint and --store-secret."
        return Status(state_of(run.state), steps, error)
