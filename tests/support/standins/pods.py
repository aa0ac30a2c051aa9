"""One attempt at a step: what is to run, what a test does to it, and how it went."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

KILLED = 137
# Keep Google's and Amazon's clients from asking a metadata address who they are.
OFFLINE = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
# Where kfp looks for an artifact's files, and the name of that setting in its `artifact_types`.
MOUNTS = {f"/{name}": f"_{name.upper()}_LOCAL_MOUNT_PREFIX" for name in ("gcs", "minio", "s3")}


@dataclass
class Pod:
    image: str
    command: list
    args: list
    env: dict
    mounts: dict[str, Path] = field(default_factory=dict)  # this machine's folder for each path in the pod
    read_only: tuple = ()  # paths in the pod that are empty, and cannot be written
    hosts: dict[str, str] = field(default_factory=dict)  # the loopback host:port for each one in the cluster

    def on_this_machine(self, text):
        """Outside a container there are no mounts and no cluster's names, so the text itself is changed."""
        places = self.hosts | {path: str(folder) for path, folder in self.mounts.items()}
        if not places:
            return text
        names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        whole = rf"(?:(?<=://)(?!/)|(?<![\w/:.-]))(?:{names})(?![\w.-])"
        return re.sub(whole, lambda match: places[match[0]], text)


@dataclass(frozen=True)
class Exit:
    code: int | None  # None for a pod that vanished
    log: str = ""  # in this process, only a failure's traceback
    error: Exception | None = None  # only in this process


@dataclass(frozen=True)
class Fault:
    code: int | None
    starts: bool = False
    when: Callable[[str], bool] | None = None


FAIL = Fault(1)  # the step exits at once
LOSE = Fault(None)  # its node goes away, and leaves no exit code


def kill(when=None):
    """Sends SIGKILL once `when(the log so far)` holds.

    Without `when`, and in this process, the step does all of its work and dies before its outputs are taken.
    """
    return Fault(KILLED, starts=True, when=when)


@dataclass(frozen=True)
class Attempt:
    task: str
    exit_code: int | None
    log: str
    pod: Pod  # its `env` holds the secrets too
    error: Exception | None
