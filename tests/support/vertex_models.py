"""Vertex AI's models and schedules, as its API reference describes them, for `services.service`."""

import itertools
import threading
import urllib.parse

PARENT = "projects/my-project/locations/us-central1"
NOT_FOUND = 404, {"error": {"code": 404, "message": "not found"}}


def finished(kind, **fields):
    return 200, {
        "name": "operations/1",
        "done": True,
        "response": {"@type": f"type.googleapis.com/{kind}", **fields},
    }


class Vertex:
    """A fake Vertex AI. Each entry of `faults`, a method and the end of a path, fails one such request."""

    def __init__(self):
        self.versions, self.evaluations, self.schedules, self.faults = [], [], {}, []
        self._numbers, self._lock = itertools.count(1), threading.Lock()

    def default(self):
        (default,) = (version for version in self.versions if "default" in version["versionAliases"])
        return default

    def move_default(self, version_id):
        self.default()["versionAliases"].remove("default")
        self.versions[int(version_id) - 1]["versionAliases"].append("default")

    def __call__(self, method, path, body):
        path = urllib.parse.unquote(path).removeprefix("/v1/")
        with self._lock:
            for fault in self.faults:
                if (method, path[-len(fault[1]) :]) == fault:
                    self.faults.remove(fault)
                    return 500, {"error": {"code": 500, "message": "internal"}}
            return (self._schedules if "/schedules" in path else self._models)(method, path, body)

    def _models(self, method, path, body):
        if path.endswith(":upload"):
            if self.versions and not body.get("parentModel"):
                return 409, {"error": {"code": 409, "message": "exists"}}
            version = body["model"] | {"versionId": str(len(self.versions) + 1)}
            if not self.versions:
                version["versionAliases"] = [*version["versionAliases"], "default"]
            self.versions.append(version)
            return finished(
                "google.cloud.aiplatform.v1.UploadModelResponse", modelVersionId=version["versionId"]
            )
        if not self.versions:
            return NOT_FOUND
        if path.endswith(":listVersions"):
            return 200, {"models": self.versions}
        version_id = path.partition("@")[2].replace(":", "/").partition("/")[0]
        if path.endswith(":mergeVersionAliases") and body["versionAliases"] == ["default"]:
            self.move_default(version_id)
        elif path.endswith("/evaluations:import"):
            self.evaluations.append((version_id, body["modelEvaluation"]))
        else:
            return NOT_FOUND
        return 200, {}

    def _schedules(self, method, path, body):
        name, _, verb = path.partition(":")
        if name.endswith("/schedules") and method == "GET":
            return 200, {"schedules": list(self.schedules.values())}
        if name.endswith("/schedules"):
            number = next(self._numbers)
            schedule = {
                "name": f"{name}/{number}",
                "state": "ACTIVE",
                "createTime": f"2030-01-01T00:00:{number:02}Z",
            }
            return 200, self.schedules.setdefault(
                schedule["name"], body | schedule | {"nextRunTime": "2030-01-07T02:00:00Z"}
            )
        if name not in self.schedules:
            return NOT_FOUND
        if method == "DELETE":
            del self.schedules[name]
            return finished("google.protobuf.Empty")
        self.schedules[name]["state"] = {"pause": "PAUSED", "resume": "ACTIVE"}[verb]
        return 200, {}
