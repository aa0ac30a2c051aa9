"""Starts kfp's executor: python -m regraft.steps.executor kfp.dsl.executor_main ARGUMENTS.

On Vertex AI, kfp makes folders and leaves a step's outputs through the /gcs mount, which the image's user
may not be allowed to write to. Then that one file goes through Cloud Storage's API, as all of Regraft's do.
Compiled pipelines name this module, so it must keep its name.
"""

import json
import os
import runpy
import sys
import tempfile
from typing import Any

_MOUNT = "/gcs/"


def patch_kfp(owner: Any, name: str, replacement: object) -> None:
    """Replaces a name in a module or class of kfp's. Plain assignment would do nothing once it is renamed."""
    if not hasattr(owner, name):
        raise AttributeError(f"{owner.__name__} has no {name}. Install the kfp in constraints.txt.")
    setattr(owner, name, replacement)


def main() -> None:
    del sys.argv[0]
    position = sys.argv.index("--executor_input") + 1
    request = json.loads(sys.argv[position])
    output_file: str = request["outputs"]["outputFile"]
    name = output_file.removeprefix(_MOUNT)
    # Kubeflow's launcher makes the folder itself, and reads the file from the pod's own disk.
    is_ours = name != output_file and "KFP_POD_NAME" not in os.environ
    if not is_ours or os.access(_MOUNT + name.partition("/")[0], os.W_OK):
        runpy.run_module(sys.argv[0], run_name="__main__")
        return

    from kfp.dsl.types import artifact_types

    from regraft import storage

    with tempfile.TemporaryDirectory() as scratch:
        patch_kfp(artifact_types, "_GCS_LOCAL_MOUNT_PREFIX", f"{scratch}/")
        written = f"{scratch}/{name}"
        request["outputs"]["outputFile"] = written
        sys.argv[position] = json.dumps(request)
        runpy.run_module(sys.argv[0], run_name="__main__")
        if os.path.exists(written):  # of several workers, only the first writes it
            storage.copy(written, f"gs://{name}")


if __name__ == "__main__":
    main()
