"""Vertex AI's REST API for pipeline jobs, beside the schedules and models of `vertex_models`."""

import re

from support import vertex_models
from support.standins.service import Refused, Service
from support.standins.stores import Stores
from support.standins.vertex_job import VertexJob


class VertexAI(Service):
    """See Service. Its store is the Cloud Storage emulator.

    Args:
        steps: InProcess(), which is the default, Subprocesses() or Containers(...).

    Attributes:
        resources: Holds the `schedules`, and a registry's `versions`.
    """

    def __init__(self, steps=None):
        super().__init__(steps, Stores())
        self.resources = vertex_models.Vertex()

    def fire(self, name):
        """Runs the schedule of that display name as its cron would, and returns the finished job."""
        (found,) = (each for each in self.resources.schedules.values() if each["displayName"] == name)
        assert found["state"] == "ACTIVE", f"{name} is paused."
        request = found["createPipelineJobRequest"]
        self._create(request["parent"], request["pipelineJob"])
        return self.finish()

    def error(self, status, message):
        return {"error": {"code": status, "message": message}}

    def answer(self, request):
        path = request.path.removeprefix("/v1/")
        parent, is_job, key = path.partition("/pipelineJobs")
        if is_job and (request.method, key) == ("POST", ""):
            return self._create(parent, request.body, request.query.get("pipelineJobId")).described()
        if is_job and (request.method, key) == ("GET", ""):
            return {"pipelineJobs": [job.described() for job in self.jobs]}
        if is_job and request.method == "GET":
            if not (job := next((job for job in self.jobs if job.name == path), None)):
                raise Refused(404, f"{path} was not found.")
            self.poll(job)
            return job.described()
        if request.method == "POST" and path.endswith("/schedules"):
            VertexJob(self, request.body["createPipelineJobRequest"]["pipelineJob"], "")  # only to check it
        status, answer = self.resources(request.method, request.path, request.body)
        if status != 200:
            raise Refused(status, answer["error"]["message"])
        return answer

    def _create(self, parent, body, key=None):
        key = key or f"{body['pipelineSpec']['pipelineInfo']['name']}-{len(self.jobs) + 1}"
        if not re.fullmatch("[a-z][a-z0-9-]{0,126}", key):
            raise Refused(400, f"{key} cannot be a job's id.")
        if any(job.id == key for job in self.jobs):
            raise Refused(409, f"The job {key} exists already.")
        self.jobs.append(job := VertexJob(self, body, f"{parent}/pipelineJobs/{key}"))
        return job
