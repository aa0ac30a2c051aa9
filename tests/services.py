"""Stand-ins on loopback for Vertex AI and Kubeflow Pipelines, for the real SDKs to talk to."""

import http.server
import json

import kfp
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2
from servers import Site

import regraft


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.seen.append((self.command, self.path, body, dict(self.headers)))
        status, answer = self.server.answer(self.command, self.path.partition("?")[0], body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


def service(answer):
    """`answer(method, path, body)` gives a status and JSON. `seen` lists the requests."""
    site = Site(_Handler)
    site.answer, site.seen = answer, []
    return site


def parsed(spec):
    """Strictly, by kfp's own protos. Returns each step's container too."""
    pipeline = json_format.ParseDict(spec, pipeline_spec_pb2.PipelineSpec())
    executors = json_format.ParseDict(
        spec["deploymentSpec"], pipeline_spec_pb2.PipelineDeploymentConfig()
    ).executors
    return pipeline, {name.removeprefix("exec-"): executor.container for name, executor in executors.items()}


def execute(job):
    """Calls each step of a submitted job as Vertex AI would, with artifacts under gs:// and no /gcs mount.

    Returns the size of each step's JSON of outputs.
    """
    spec, runtime = job["pipelineSpec"], job["runtimeConfig"]
    waiting, made, sizes = dict(spec["root"]["dag"]["tasks"]), {}, {}
    while waiting:
        name = next(
            name for name, task in waiting.items() if made.keys() >= set(task.get("dependentTasks", []))
        )
        task = waiting.pop(name)
        declared = spec["components"][task["componentRef"]["name"]]
        arguments = {}
        for key, source in task["inputs"].get("parameters", {}).items():
            if output := source.get("taskOutputParameter"):
                value = made[output["producerTask"]][output["outputParameterKey"]]
            elif parameter := source.get("componentInputParameter"):
                default = spec["root"]["inputDefinitions"]["parameters"][parameter].get("defaultValue")
                value = runtime["parameterValues"].get(parameter, default)
            else:
                value = source["runtimeValue"]["constant"]
            whole = declared["inputDefinitions"]["parameters"][key]["parameterType"] == "NUMBER_INTEGER"
            arguments[key] = int(value) if whole else value
        for key, source in task["inputs"].get("artifacts", {}).items():
            arguments[key] = made[source["taskOutputArtifact"]["producerTask"]][
                source["taskOutputArtifact"]["outputArtifactKey"]
            ]
        outputs = declared.get("outputDefinitions", {})
        artifacts = {
            key: getattr(kfp.dsl, kind["artifactType"]["schemaTitle"].removeprefix("system."))(
                uri=f"{runtime['gcsOutputDirectory']}/{name}/{key}"
            )
            for key, kind in outputs.get("artifacts", {}).items()
        }
        function = getattr(regraft.components, name.replace("-", "_")).python_func
        returned = function(**arguments, **artifacts)
        fields = getattr(function.__annotations__["return"], "_fields", None)
        made[name] = artifacts | (dict(zip(fields, returned, strict=True)) if fields else {})
        sizes[name] = len(
            json.dumps([returned, [vars(artifact) for artifact in artifacts.values()]], default=str)
        )
    return sizes
