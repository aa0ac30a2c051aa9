"""Kubeflow Pipelines' API server, as a stock install answers kfp's client."""

import datetime
import itertools
import json
import re
import uuid

from support.standins.kubeflow_job import KubeflowJob
from support.standins.kubernetes import Node
from support.standins.service import Refused, Service
from support.standins.stores import S3, Stores

_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 409: 6, 500: 13}
_OPERATIONS = {
    **dict.fromkeys((1, "EQUALS"), str.__eq__),
    **dict.fromkeys((2, "NOT_EQUALS"), str.__ne__),
    **dict.fromkeys((9, "IS_SUBSTRING"), str.__contains__),
}
_CRON_RANGES = ((0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6))  # seconds come first


class Kubeflow(Service):
    """See Service. Its store is the S3 server that AWS's variables name, so ask for `minio` first.

    Args:
        version: Decides the store's name in the cluster, and what the backend understands.
        steps: InProcess(), which is the default, Subprocesses() or Containers(...).
        tokens: Makes it a multi-user install: the namespace that each bearer token may use.
        behind_ui: Whether the endpoint is the UI's server, which has a healthz of its own.
        nodes: By default there is one, with 4 CPUs, 16 GB and no GPU.
        volumes: This machine's folder for each volume claim.

    Attributes:
        secrets: Each secret's keys and values. It starts with the store's.
        recurring_runs: Each one's JSON, by its id.
    """

    def __init__(self, version="2.16.0", steps=None, tokens=None, behind_ui=False, nodes=None, volumes=None):
        store = S3()
        super().__init__(steps, Stores(store))
        self.version = tuple(map(int, version.split(".")[:2]))
        self.tag = version if self.version >= (2, 16) else "unknown"  # earlier images were built without it
        self.tokens, self.multi_user, self._behind_ui = tokens, tokens is not None, behind_ui
        self.nodes, self.volumes = nodes or [Node()], volumes or {}
        self.experiments, self.recurring_runs, self._runs = {}, {}, {}
        self._seconds = itertools.count()
        self.secrets = {
            "mlpipeline-minio-artifact": dict(zip(("accesskey", "secretkey"), store.keys, strict=True))
        }
        name = "seaweedfs" if self.version >= (2, 16) else "minio-service"
        self.hosts = {f"{name}.kubeflow{end}:9000": store.host for end in ("", ".svc", ".svc.cluster.local")}

    def fire(self, name, finish=True):
        """Starts the recurring run of that name as its trigger would, and returns the job."""
        (found,) = (run for run in self.recurring_runs.values() if run["display_name"] == name)
        assert found["status"] == "ENABLED", f"{name} is disabled."
        self._create_run(found, found["namespace"])
        return self.finish() if finish else self.jobs[-1]

    def error(self, status, message):
        return {"code": _CODES[status], "message": message}

    def answer(self, request):
        kind, _, rest = request.path.removeprefix("/apis/v2beta1/").partition("/")
        key, _, verb = rest.partition(":")
        if kind == "healthz":
            return self._health()
        if self.multi_user and self._token(request) not in self.tokens:
            raise Refused(401, "The request has no user's identity.")
        known = {"experiments": self.experiments, "runs": self._runs, "recurringruns": self.recurring_runs}
        if kind not in known or (key and key not in known[kind]):
            raise Refused(404, f"{request.path} was not found.")
        if not key:
            return (
                self._list(request, kind, known[kind])
                if request.method == "GET"
                else self._create(request, kind)
            )
        found = known[kind][key]
        self._authorize(request, found["namespace"])
        match request.method, kind, verb:
            case "GET", "runs", "":
                self.poll(self._job(found))
                return self._with_state(found)
            case "GET", _, "":
                return found
            case "DELETE", _, "":
                del known[kind][key]
                if self.version < (2, 16) or request.query.get("propagation_policy") != "ORPHAN":
                    self._end_runs_of(key)
            case "POST", "recurringruns", "enable" | "disable":
                found |= {"mode": verb.upper(), "status": f"{verb.upper()}D"}
            case _:
                raise NotImplementedError(f"{request.method} {request.path}")
        return {}

    def _end_runs_of(self, key):
        """A recurring run owns its workflows, so Kubernetes deletes them with it."""
        for job in (self._job(run) for run in self._runs.values() if run.get("recurring_run_id") == key):
            if job.state == "pending":
                job.state = "failed"

    def _health(self):
        if self._behind_ui:
            told = {
                "apiServerTagName": self.tag,
                "apiServerMultiUser": self.multi_user,
                "apiServerReady": True,
            }
            return told | {"multi_user": self.multi_user}
        return {"commit_sha": "unknown", "tag_name": self.tag, "multi_user": self.multi_user}

    def _token(self, request):
        return (request.authorization or "").removeprefix("Bearer ")

    def _authorize(self, request, namespace):
        if self.multi_user and not namespace:
            raise Refused(400, "A namespace is needed in multi-user mode.")
        if self.multi_user and self.tokens[self._token(request)] != namespace:
            raise Refused(403, f"The user is not authorized in the namespace {namespace}.")

    def _namespace(self, request, fields):
        """It is the experiment's, if one is named. A single-user install ignores it."""
        namespace = fields.get("namespace", "")
        if experiment := fields.get("experiment_id"):
            if experiment not in self.experiments:
                raise Refused(404, f"The experiment {experiment} was not found.")
            namespace = self.experiments[experiment]["namespace"]
        self._authorize(request, namespace)
        return namespace if self.multi_user else ""

    def _stamped(self, body, namespace):
        time = datetime.datetime(2030, 1, 1) + datetime.timedelta(seconds=next(self._seconds))
        return body | {"namespace": namespace, "created_at": f"{time.isoformat()}Z"}

    def _create(self, request, kind):
        body, key = request.body, str(uuid.uuid4())
        namespace = self._namespace(request, body)
        if not body.get("display_name"):
            raise Refused(400, "The name is empty.")
        if kind == "runs":
            return self._create_run(body, namespace)
        if kind == "experiments":
            taken = {(other["display_name"], other["namespace"]) for other in self.experiments.values()}
            if (body["display_name"], namespace) in taken:
                raise Refused(409, "An experiment has that name already.")
            return self.experiments.setdefault(key, self._stamped(body, namespace) | {"experiment_id": key})
        KubeflowJob(self, body, namespace)  # it is compiled now, so a bad spec is refused now
        _check_trigger(body)
        made = {"recurring_run_id": key, "status": "ENABLED" if body.get("mode") == "ENABLE" else "DISABLED"}
        return self.recurring_runs.setdefault(key, self._stamped(body, namespace) | made)

    def _create_run(self, body, namespace):
        self.jobs.append(job := KubeflowJob(self, body, namespace))
        self._runs[job.id] = self._stamped(body, namespace) | {"run_id": job.id}
        return self._with_state(self._runs[job.id])

    def _job(self, run):
        return next(job for job in self.jobs if job.id == run["run_id"])

    def _with_state(self, run):
        """A run whose step failed has no `error`: the cause is only in the pod's log."""
        job = self._job(run)
        return run | {"state": job.state.upper(), "run_details": {"task_details": job.task_details()}}

    def _list(self, request, kind, everything):
        query, namespace = request.query, self._namespace(request, request.query)
        found = [item for item in everything.values() if item["namespace"] == namespace]
        if experiment := query.get("experiment_id"):
            found = [item for item in found if item.get("experiment_id") == experiment]
        for test in json.loads(query.get("filter", "{}")).get("predicates", []):
            holds, wanted = _OPERATIONS[test["operation"]], test.get("stringValue", test.get("string_value"))
            found = [item for item in found if holds(item.get(_field(test["key"]), ""), wanted)]
        field, _, direction = query.get("sort_by", "created_at").partition(" ")
        found.sort(key=lambda item: item[_field(field)], reverse=direction == "desc")
        start = int(query.get("page_token", 0))
        end = start + min(int(query.get("page_size", 0)) or 20, 200)
        page = [self._with_state(item) if kind == "runs" else item for item in found[start:end]]
        answer = {
            "recurringRuns" if kind == "recurringruns" else kind: page,
            "total_size": len(found),
            "next_page_token": str(end) if end < len(found) else "",
        }
        # What is empty is left out, so the client gives None for it.
        return {name: value for name, value in answer.items() if value}


def _field(key):
    return "display_name" if key == "name" else key


def _check_trigger(body):
    if not 1 <= int(body.get("max_concurrency", 0)) <= 10:
        raise Refused(400, "The maximum concurrency must be from 1 to 10.")
    cron = body["trigger"].get("cron_schedule", {}).get("cron")
    if cron is None or cron.startswith("@"):
        return
    fields = cron.split()  # with five, it is the weekday that is missing
    in_range = all(
        low <= int(number) <= high
        for text, (low, high) in zip(fields, _CRON_RANGES, strict=False)
        for number in re.findall(r"(?<![/\d])\d+", text)
    )
    if len(fields) not in (5, 6) or "=" in cron or not in_range:
        raise Refused(400, f"The cron {cron} is not in a supported format.")
