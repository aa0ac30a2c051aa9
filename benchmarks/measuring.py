"""Measures commands' time and peak memory. A child starts at our size, so this imports little."""

import http.client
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
TORCH = Path(__file__).parents[1] / ".venv-torch/bin/python"


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float  # resident, of the largest process
    output: str
    log: str

    def result(self) -> Any:
        """Parses the last line of the output as JSON."""
        return json.loads(self.output.splitlines()[-1])

    def without_start_up(self) -> "Measured":
        """Returns a copy with the time that the command measured itself."""
        return replace(self, seconds=self.result()["seconds"])


def measure(*command: object, status: int = 0) -> Measured:
    """Runs a command, and exits unless it ends with `status`."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        _, code, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(code)
        output.seek(0)
        log.seek(0)
        if process.returncode != status:
            sys.exit(f"{command} ended with {process.returncode}:\n{log.read()}")
        return Measured(seconds, usage.ru_maxrss / 1024, output.read(), log.read())


Runner = Callable[[int], Measured]


def compare(name: str, ours: Runner, baseline: Runner, repeats: int) -> list[tuple[Measured, Measured]]:
    """Runs both in alternating order, passing the round's number, and prints a row. Returns the pairs."""
    pairs = []
    for number in range(repeats):
        runs = {runner: runner(number) for runner in (ours, baseline)[:: -1 if number % 2 else 1]}
        pairs.append((runs[ours], runs[baseline]))
    our_runs, base_runs = zip(*pairs, strict=True)
    ratio = spread([b.seconds / a.seconds for a, b in pairs])
    print(f"| {name} | {_summary(our_runs)} | {_summary(base_runs)} | {ratio} |", flush=True)
    return pairs


def spread(values: Sequence[float], spec: str = ".2f") -> str:
    """Formats the median and the range."""
    ends = f"{min(values):{spec}} to {max(values):{spec}}" if len(values) > 1 else "once"
    return f"{statistics.median(values):{spec}} ({ends})"


def _summary(runs: Sequence[Measured]) -> str:
    seconds = statistics.median(run.seconds for run in runs)
    return f"{seconds:.{2 if seconds < 10 else 0}f} s, {max(run.megabytes for run in runs):,.0f} MB"


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"The benchmark is void: {problem}.")


def ask(connection: http.client.HTTPConnection, body: bytes | None = None) -> float:
    """Sends a prediction request, or without a body asks for /health. Returns the seconds that it took."""
    began = time.perf_counter()
    connection.request(
        "POST" if body else "GET",
        "/predict" if body else "/health",
        body,
        {"Content-Type": "application/json"},
    )
    response = connection.getresponse()
    require(bool(response.read()) and response.status == 200, f"the server answered {response.status}")
    return time.perf_counter() - began
