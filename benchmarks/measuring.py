"""Runs a command, and measures its time and its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

REGRAFT = str(Path(sys.executable).with_name("regraft"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # resident, of the largest process
    output: str


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile("w+") as output:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()}")
        return Measured(seconds, usage.ru_maxrss / 1024, output.read())
