"""What the two services share: a server on loopback, and the jobs that it was sent."""

import collections
import threading
import traceback
import urllib.parse
from dataclasses import dataclass

from google.protobuf import json_format
from support.servers import Site
from support.services import Handler, parsed
from support.standins.in_process import InProcess

_TYPES = {
    "STRING": (str,),
    "NUMBER_INTEGER": (int, float),
    "NUMBER_DOUBLE": (int, float),
    "BOOLEAN": (bool,),
    "LIST": (list,),
    "STRUCT": (dict,),
}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    body: dict | None
    authorization: str | None


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class _Handler(Handler):
    def answer(self, body):
        path, _, query = self.path.partition("?")
        path, query = urllib.parse.unquote(path), dict(urllib.parse.parse_qsl(query))
        return self.server.respond(Request(self.command, path, query, body, self.headers["Authorization"]))


class Service:
    """A context manager. Leaving it raises whatever would hang a real run, or broke the stand-in.

    A job starts when its state is first asked for, or at `finish`. So one that is only submitted never runs.

    Attributes:
        url: The endpoint.
        seen: Each request's method, path, body and headers.
        jobs: Every run, oldest first.
        faults: By task name, what befalls its next attempts: FAIL, LOSE, kill() or None.
        outages: Each entry, a method and the end of a path, fails one such request.
    """

    def __init__(self, steps, stores):
        self.steps, self.stores = steps or InProcess(), stores
        self.jobs, self.cache, self.crashes, self.outages = [], {}, [], []
        self.faults = collections.defaultdict(list)
        self._threads = {}

    def __enter__(self):
        self._site = Site(_Handler)
        self._site.respond, self._site.seen = self._respond, []
        self.url, self.seen = self._site.url, self._site.seen
        return self

    def __exit__(self, *_):
        for thread in self._threads.values():
            thread.join()
        self._site.__exit__()
        if self.crashes:
            raise self.crashes[0]

    def finish(self):
        """Runs the latest job to its end, unless that is done, and returns it."""
        return self.jobs[-1].finish()

    def poll(self, job):
        """Steps in this process change its environment, so its client has to wait for them."""
        if not self.steps.isolated:
            job.finish()
        elif job not in self._threads:
            self._threads[job] = threading.Thread(target=job.finish)
            self._threads[job].start()

    def answer(self, request):
        """Returns the JSON of a success, or raises Refused."""
        raise NotImplementedError

    def error(self, status, message):
        """The JSON of a refusal."""
        raise NotImplementedError

    def _respond(self, request):
        try:
            for method, end in self.outages:
                if request.method == method and request.path.endswith(end):
                    self.outages.remove((method, end))
                    raise Refused(500, "internal")
            return 200, self.answer(request)
        except Refused as refusal:
            return refusal.status, self.error(refusal.status, str(refusal))
        except Exception as error:
            self.crashes.append(error)
            return 400, self.error(400, traceback.format_exc())


def check_spec(spec, parameters):
    """Refuses a spec that kfp's protos do not describe, and parameters that do not fit it."""
    try:
        parsed(spec)
    except json_format.ParseError as error:
        raise Refused(400, f"The pipeline spec is invalid: {error}") from None
    declared = spec["root"].get("inputDefinitions", {}).get("parameters", {})
    if unknown := parameters.keys() - declared.keys():
        raise Refused(400, f"The pipeline has no parameters {sorted(unknown)}.")
    for name, parameter in declared.items():
        if name not in parameters:
            if not parameter.get("isOptional") and "defaultValue" not in parameter:
                raise Refused(400, f"The parameter {name} needs a value.")
        elif type(parameters[name]) not in _TYPES[parameter["parameterType"]]:
            raise Refused(400, f"The parameter {name} must be a {parameter['parameterType']}.")


def graphs(spec):
    """The tasks of each graph in a spec."""
    return [part["dag"]["tasks"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
