"""Starts regraft serve as the serve image has it: any library outside pyproject.toml's group is missing."""

import contextlib
import functools
import importlib.metadata
import json
import os
import subprocess
import sys
import tomllib

import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.paths import ROOT
from support.servers import free_port, wait_for

_START = """
import json, sys
sys.modules.update(dict.fromkeys(json.loads(sys.argv.pop(1))))
from regraft.cli import main
main()
"""


@functools.cache
def _missing_modules():
    waiting = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["serve"]
    present = {"regraft"}
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in present:
            present.add(name)
            needs = map(Requirement, importlib.metadata.requires(name) or ())
            waiting += [one.name for one in needs if not one.marker or one.marker.evaluate({"extra": ""})]
    owners = importlib.metadata.packages_distributions().items()
    return [module for module, names in owners if present.isdisjoint(map(canonicalize_name, names))]


def light_command(*arguments):
    return [sys.executable, "-c", _START, json.dumps(_missing_modules()), *map(str, arguments)]


@contextlib.contextmanager
def light_server(folder, *flags, paths=()):
    """Yields its address once it is ready. `paths` go before the others in PYTHONPATH."""
    port = free_port()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, paths), os.environ["PYTHONPATH"]])}
    with subprocess.Popen(light_command("serve", folder, "--port", port, *flags), env=environment) as process:
        try:
            wait_for(port, process)
            requests.get(f"http://127.0.0.1:{port}/health").raise_for_status()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def assert_alike(found, expected, tolerance=1e-3):
    """Compares JSON, with a tolerance for its fractions."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_alike(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, tolerance)
    else:
        assert found == (pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected)
