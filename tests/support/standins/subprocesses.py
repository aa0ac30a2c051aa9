"""Runs a step's own command as a subprocess, with nothing of this process's environment."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.standins.pods import MOUNTS, OFFLINE, Exit


class Subprocesses:
    isolated = True

    def run(self, pod, kill_when=None):
        with tempfile.TemporaryDirectory() as home, tempfile.NamedTemporaryFile() as file:
            log = Path(file.name)
            process = subprocess.Popen(
                [*pod.command, *map(pod.on_this_machine, pod.args)],
                env=_environment(pod, home),
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                while process.poll() is None and not (kill_when and kill_when(_text(log))):
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.02)
            finally:
                # As when a container ends, nothing that it started is left.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
            return Exit(code if code >= 0 else 128 - code, _text(log))


def _text(log):
    return log.read_text(errors="replace")


def _environment(pod, home):
    prefixes = {setting: f"{pod.mounts[path]}/" for path, setting in MOUNTS.items() if path in pod.mounts}
    image = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "PYTHONPATH": str(Path(__file__).with_name("site")),
        "PYTHONUNBUFFERED": "1",
        "STANDIN_MOUNTS": json.dumps([prefixes, pod.read_only]),
        # It stands for the machine's Google identity, and keeps a gs:// path on loopback.
        "STORAGE_EMULATOR_HOST": os.environ["STORAGE_EMULATOR_HOST"],
    } | dict.fromkeys(("HOME", "TMPDIR"), home)
    return image | OFFLINE | {name: pod.on_this_machine(value) for name, value in pod.env.items()}
