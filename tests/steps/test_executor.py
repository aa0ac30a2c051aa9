"""A component's own command, where Vertex AI's /gcs mount cannot be written."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.spec_runner import compiled

import regraft
from regraft import storage


def test_a_steps_outputs_reach_the_bucket_without_the_mount(bucket, upload, records):
    upload(Path(records), "records")
    (executor,) = compiled(regraft.components.count_records)["deploymentSpec"]["executors"].values()

    def artifact(name, kind):
        return {name: {"artifacts": [{"uri": f"{bucket}/{name}", "type": {"schemaTitle": kind}}]}}

    folder = bucket.replace("gs://", "/gcs/")
    outputs = {"artifacts": artifact("counts", "system.Metrics"), "outputFile": f"{folder}/output.json"}
    request = json.dumps({"inputs": {"artifacts": artifact("records", "system.Dataset")}, "outputs": outputs})
    container = executor["container"]
    arguments = [request if argument == "{{$}}" else argument for argument in container["args"]]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    subprocess.run([*container["command"], *arguments], env=os.environ | {"PATH": path}, check=True)
    written = json.loads(storage.read_bytes(f"{bucket}/output.json"))
    (counts,) = written["artifacts"]["counts"]["artifacts"]
    assert counts["uri"] == f"{bucket}/counts"
    assert written["parameterValues"]["Output"] == counts["metadata"]["train"] > 0
    assert not os.path.exists(folder)
