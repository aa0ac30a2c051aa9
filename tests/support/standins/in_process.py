"""Runs a step's function in this process: the text in its command, called by kfp's own executor."""

import json
import os
import tempfile
import traceback

import pytest
from kfp.dsl.executor import Executor
from kfp.dsl.types import artifact_types
from support.standins.pods import KILLED, MOUNTS, OFFLINE, Exit

# What the submitter has, and a step must be given.
_SUBMITTERS = ("AWS_", "HF_TOKEN", "REGRAFT_KUBEFLOW_")


class InProcess:
    """The fastest way, since TensorFlow is imported once. It skips the shell around the function."""

    isolated = False

    def run(self, pod, kill_when=None):
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith(_SUBMITTERS)]:
                patch.delenv(name)
            # Nor may it find the submitter's keys in a file.
            for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
                patch.setenv(name, os.devnull)
            try:
                call(pod)
            except Exception as error:
                return Exit(1, traceback.format_exc(), error)
        return Exit(KILLED if kill_when else 0)


def call(pod):
    """Raises what the step raises."""
    args = [pod.on_this_machine(argument) for argument in pod.args]
    if "--function_to_execute" not in args:
        raise NotImplementedError(f"{pod.command} is not a Python function.")
    function = args[args.index("--function_to_execute") + 1]
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        for name, value in (OFFLINE | pod.env).items():
            patch.setenv(name, pod.on_this_machine(value))
        # The executor makes a folder for each output. Where there is no mount, what is put there is lost.
        for path, setting in MOUNTS.items():
            patch.setattr(artifact_types, setting, f"{pod.mounts.get(path, scratch + path)}/")
        module = {"__name__": "ephemeral_component"}
        exec(compile(pod.command[-1], f"<step {function}>", "exec"), module)
        Executor(
            json.loads(args[args.index("--executor_input") + 1]),
            module[function],
            artifact_previews="--disable_artifact_previews" not in args,
        ).execute()
