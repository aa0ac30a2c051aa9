"""A JSON server on loopback, for the real SDKs to talk to. `standins` has services that run what they get."""

import http.server
import json

from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2
from support.servers import Site


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.seen.append((self.command, self.path, body, dict(self.headers)))
        status, answer = self.answer(body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_DELETE = do_GET

    def answer(self, body):
        return self.server.answer(self.command, self.path.partition("?")[0], body)

    def log_message(self, *_):
        pass


def service(answer):
    """`answer(method, path, body)` gives a status and JSON. `seen` lists the requests."""
    site = Site(Handler)
    site.answer, site.seen = answer, []
    return site


def parsed(spec):
    """Strictly, by kfp's own protos. Returns each step's container too."""
    pipeline = json_format.ParseDict(spec, pipeline_spec_pb2.PipelineSpec())
    executors = json_format.ParseDict(
        spec["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig()
    ).executors
    return pipeline, {name.removeprefix("exec-"): executor.container for name, executor in executors.items()}
