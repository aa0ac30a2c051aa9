"""Where a step reads and writes kfp's artifacts."""

import os
from typing import Any

from regraft import storage
from regraft.storage import cache


def place(artifact: Any) -> str:
    """On Vertex AI, the gs:// address itself: the /gcs mount has no locks, and Dataflow has no mount.

    Kubeflow's launcher, which names the pod, copies artifacts to and from `path` by itself.
    """
    if not artifact:
        return ""
    direct = storage.is_bucket(artifact.uri) and "KFP_POD_NAME" not in os.environ
    return storage.resolve(artifact.uri) if direct else artifact.path


def local(artifact: Any) -> str:
    """An input as a folder on this machine, as TensorFlow needs it."""
    return cache.local_folder(place(artifact))
