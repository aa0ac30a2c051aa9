"""Where a step reads and writes kfp's artifacts."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, ClassVar

from regraft import storage
from regraft.errors import DamagedError, RegraftError
from regraft.storage import cache, fingerprints
from regraft.storage.documents import Document

# For a run on this machine whose results go to a bucket: a folder there, for outputs that cannot stay here.
BUCKET_WORK_VARIABLE = "REGRAFT_BUCKET_WORK"

Artifact = Any  # kfp's, which the library does not import. None for an optional input.


class ShardsAddress(Document):
    """Stands in an artifact for shards that lie in the work folder."""

    FILE: ClassVar[str] = "address.json"
    HOLDS: ClassVar[str] = "the address of shards"

    address: str
    manifest: str  # the name of the file that describes them, of which the artifact has a copy


def is_copied_by_launcher() -> bool:
    """Kubeflow's launcher, which names the pod, copies each artifact whole to and from its `path`."""
    return "KFP_POD_NAME" in os.environ


def location(artifact: Artifact) -> str:
    """Returns where to read or write an artifact.

    On Vertex AI, that is the gs:// address itself: the /gcs mount has no locks, and Dataflow has no mount.
    """
    if not artifact:
        return ""
    direct = storage.is_gcs(artifact.uri) and not is_copied_by_launcher()
    folder = storage.resolve(artifact.uri) if direct else artifact.path
    return follow(folder)


def follow(folder: str) -> str:
    """Returns the folder itself, or the one whose address it holds. Raises if that has changed since."""
    if not ShardsAddress.is_in(folder):
        return folder
    shards = ShardsAddress.read(folder)
    expected = storage.read_bytes(f"{folder}/{shards.manifest}")
    with contextlib.suppress(FileNotFoundError):
        if storage.read_bytes(f"{shards.address}/{shards.manifest}") == expected:
            return shards.address
    raise DamagedError(
        f"{shards.address} no longer holds what an earlier step wrote there.\n"
        "Delete the whole work folder, so that every step runs again."
    )


def local_copy(artifact: Artifact) -> str:
    """Returns an input as a folder on this machine, as TensorFlow needs it."""
    return cache.local_folder(location(artifact))


def work_beside(records: Artifact, work: str) -> str:
    """Returns the work folder for what follows from records. It is in a bucket if they had to be."""
    return (storage.is_bucket(location(records)) and os.environ.get(BUCKET_WORK_VARIABLE)) or work


@contextlib.contextmanager
def folder_for_shards(artifact: Artifact, work: str, manifest: str) -> Iterator[str]:
    """Yields the folder for a large output, whose description is the file `manifest`.

    Under Kubeflow's launcher, and in a local run that works in a bucket, it is in the work folder. The
    artifact then gets only that file and the address.
    """
    work = work and storage.resolve(work)
    if not (storage.is_bucket(work) and (is_copied_by_launcher() or os.environ.get(BUCKET_WORK_VARIABLE))):
        yield location(artifact)
        return
    # A folder for each artifact, as the cache may hand an earlier one to a later run.
    yield (folder := f"{work}/shards/{fingerprints.of_values(artifact.uri)[:16]}")
    storage.copy(f"{folder}/{manifest}", f"{artifact.path}/{manifest}")
    ShardsAddress(address=folder, manifest=manifest).write(artifact.path)


def write_metadata(artifact: Artifact) -> None:
    """Gives a file to an output that has only metadata. Without one, kfp never caches the step."""
    storage.write_bytes(location(artifact), json.dumps(artifact.metadata).encode())


def data_in(dataset: Artifact, path: str, name: str = "data", is_for_later_steps: bool = False) -> str:
    """Returns where the data is that a step was given as an artifact or by its path, or "" for neither.

    The launcher's copy of an artifact is on one pod alone, so later steps need its address in the bucket.
    """
    if not dataset:
        return path
    if path:
        raise RegraftError(f"The step was given both `{name}` and `{name}set`. Leave one out.")
    address = re.sub(r"^minio://", "s3://", dataset.uri)
    is_direct = storage.is_bucket(address) and (is_for_later_steps or not is_copied_by_launcher())
    return follow(storage.resolve(address.partition("?")[0]) if is_direct else dataset.path)


def refuse_without_data(data: str) -> str:
    if not data:
        raise RegraftError("The step has no data. Give it `data`, a path, or `dataset`, an artifact.")
    return data
