"""Measures commands' time and peak memory. A child starts at our size, so this imports little."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

REGRAFT = str(Path(sys.executable).with_name("regraft"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # resident, of the largest process
    output: str
    log: str

    def said(self) -> Any:
        """The last line of the output, as JSON."""
        return json.loads(self.output.splitlines()[-1])

    def without_start_up(self) -> "Measured":
        return replace(self, seconds=self.said()["seconds"])


def measure(*command: object, status: int = 0) -> Measured:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        _, ended, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(ended)
        output.seek(0)
        log.seek(0)
        if process.returncode != status:
            sys.exit(f"{command} ended with {process.returncode}:\n{log.read()}")
        return Measured(seconds, usage.ru_maxrss / 1024, output.read(), log.read())


Side = Callable[[int], Measured]


def compare(name: str, ours: Side, baseline: Side, repeats: int) -> list[tuple[Measured, Measured]]:
    """Runs the two in turn, changing which goes first, and prints a row. Each is told the round's number."""
    pairs = []
    for number in range(repeats):
        ran = {side: side(number) for side in (ours, baseline)[:: -1 if number % 2 else 1]}
        pairs.append((ran[ours], ran[baseline]))
    mine, theirs = zip(*pairs, strict=True)
    ratio = spread([other.seconds / own.seconds for own, other in pairs])
    print(f"| {name} | {_typical(mine)} | {_typical(theirs)} | {ratio} |", flush=True)
    return pairs


def spread(values: Sequence[float], form: str = ".2f") -> str:
    ends = f"{min(values):{form}} to {max(values):{form}}" if len(values) > 1 else "once"
    return f"{statistics.median(values):{form}} ({ends})"


def _typical(runs: Sequence[Measured]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    return f"{seconds:.{2 if seconds < 10 else 0}f} s, {max(run.megabytes for run in runs):,.0f} MB"


def require(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"The benchmark is void: {what}.")
