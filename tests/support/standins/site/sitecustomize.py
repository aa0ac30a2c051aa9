"""Gives a step that runs as a subprocess its pod's mounts, which it cannot have at the root."""

import errno
import json
import os
import runpy
import sys
from pathlib import Path

# This file hides the network guard's, which has the same name.
runpy.run_path(str(Path(__file__).parents[2] / "guard/sitecustomize.py"))

_prefixes, _read_only = json.loads(os.environ["STANDIN_MOUNTS"])


def _refuse_writes(event, arguments):
    writes = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and any(f"{arguments[0]}/".startswith(f"{path}/") for path in _read_only):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(arguments[0]))


sys.addaudithook(_refuse_writes)
if _prefixes:
    from kfp.dsl.types import artifact_types

    vars(artifact_types).update(_prefixes)
