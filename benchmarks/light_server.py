"""An export's server against its model's, and against FastAPI around Transformers' pipeline.

Usage: python benchmarks/light_server.py MODEL EXPORT TEXTS [--repeats 3]
MODEL is a default text model, EXPORT its export to ONNX, and TEXTS a CSV file with the texts first.
"""

import argparse
import contextlib
import csv
import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import REGRAFT, TORCH, ask, require, spread

BASELINE = Path(__file__).with_name("baselines") / "torch_server.py"
CLIENTS = 32
REQUESTS = 1600


class Served(NamedTuple):
    ready_seconds: float
    ready_mb: float
    peak_mb: float  # from its start until after the load
    texts_a_second: float
    slowest_ms: float  # the 99th percentile


def megabytes(process: subprocess.Popen, field: str) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def started(command: list) -> Iterator[tuple[subprocess.Popen, int]]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                require(process.poll() is None, f"{command} ended")
                with contextlib.suppress(ConnectionError):
                    ask(http.client.HTTPConnection("127.0.0.1", port))
                    break
                time.sleep(0.02)
            yield process, port
        finally:
            process.terminate()


def served(command: list, bodies: list[bytes]) -> Served:
    began = time.monotonic()
    with started(command) as (process, port), ThreadPoolExecutor(CLIENTS) as pool:
        ready = time.monotonic() - began, megabytes(process, "VmRSS")

        def client(number: int) -> list[float]:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            return [ask(connection, body) for body in bodies[number::CLIENTS]]

        began = time.monotonic()
        seconds = np.concatenate(list(pool.map(client, range(CLIENTS))))
        rate = len(bodies) / (time.monotonic() - began)
        return Served(*ready, megabytes(process, "VmHWM"), rate, 1000 * float(np.quantile(seconds, 0.99)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "export", "texts"):
        parser.add_argument(name)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with open(given.texts, encoding="utf-8", newline="") as file:
        texts = [row[0] for row in csv.reader(file)][1:]
    chosen = np.random.default_rng(0).choice(len(texts), REQUESTS)
    bodies = [json.dumps({"instances": [texts[n]]}).encode() for n in chosen]
    card = json.loads(Path(given.model, "model.json").read_text())
    encoder = card["made_from"]["checkpoint"].removeprefix("hf://").partition("@")[0]
    commands = {
        "export": [REGRAFT, "serve", given.export, "--port"],
        "model": [REGRAFT, "serve", given.model, "--port"],
        "pipeline": [TORCH, BASELINE, encoder, str(len(card["labels"]))],
    }
    rounds = [{name: served(one, bodies) for name, one in commands.items()} for _ in range(given.repeats)]
    for place, field in enumerate(Served._fields):
        print(field)
        for name in commands:
            ratio = spread([one["export"][place] / one[name][place] for one in rounds])
            print(f"  {name}: {spread([one[name][place] for one in rounds])}; the export's over it: {ratio}")


if __name__ == "__main__":
    main()
