"""Runs code in the environment that has PyTorch, Transformers and Sentence Transformers."""

import json
import os
import subprocess

import pytest
from support.paths import ROOT, TESTS

PYTHON = ROOT / ".venv-torch/bin/python"


def in_pytorch(code, given):
    """Runs code that sets `found` from `given`, both of which travel as JSON. It can import from tests/."""
    if not PYTHON.exists():
        pytest.skip("PyTorch is absent; install it with: make .venv-torch/.installed")
    script = f"import json, sys\ngiven = json.load(sys.stdin)\n{code}\nprint('\\n' + json.dumps(found))"
    done = subprocess.run(
        [PYTHON, "-c", script],
        input=json.dumps(given, default=str),
        capture_output=True,
        text=True,
        cwd=TESTS,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
