"""Batch prediction against feature extraction, and the server against the model and against batch prediction.

Usage: python benchmarks/serving.py MODEL PHOTOS [--images 600] [--repeats 3]
MODEL is a default model's folder, and PHOTOS a folder of classes.
"""

import argparse
import base64
import contextlib
import http.client
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import REGRAFT, ask, compare, measure, require, spread

import regraft
from regraft import progress
from regraft.checkpoints.strip import strip_head
from regraft.classification.extraction import Extraction
from regraft.runners import prediction
from regraft.tasks.images.features import extract_features
from regraft.tasks.images.settings import DEFAULT_MODEL, ImageSettings
from regraft.tasks.settings import PredictionSettings

CLIENTS, LONE_REQUESTS = 32, 100


def steady_rate(work: Callable[[], object]) -> float:
    """Returns images a second between the first and the last report of progress, so without start-up."""
    marks: list[tuple[float, int]] = []
    with progress.redirect_events(
        lambda event: marks.append((time.monotonic(), event.done)) if event.done else None
    ):
        work()
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


@contextlib.contextmanager
def server(model: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([REGRAFT, "serve", model, "--port", str(port)], stderr=subprocess.PIPE) as process:
        try:
            require(
                bool(process.stderr and b"Serving" in process.stderr.readline()), "the server did not start"
            )
            yield port
        finally:
            process.terminate()


def print_latency(model: str, port: int, photos: list[bytes], bodies: list[bytes]) -> None:
    """Alternates, since the machine's speed wanders by more than the difference."""
    loaded, connection = regraft.load(model), http.client.HTTPConnection("127.0.0.1", port)
    loaded.warm_up()  # as the server does
    pairs = []
    for photo, body in zip(photos[:LONE_REQUESTS], bodies, strict=False):
        time.sleep(0.2)  # until the other side's idle threads have stopped spinning
        began = time.perf_counter()
        loaded.predict(photo)
        own = time.perf_counter() - began
        time.sleep(0.2)
        pairs.append((own, ask(connection, body)))
    own, added = (
        1000 * statistics.median(values) for values in zip(*((a, b - a) for a, b in pairs[5:]), strict=True)
    )
    print(f"One client: the model takes {own:.1f} ms, and serving adds {added:.1f} ms (medians)", flush=True)


def served_rate(port: int, bodies: list[bytes]) -> tuple[float, float]:
    """Returns images a second, and the seconds of the slowest answer from /health meanwhile."""
    done, health = threading.Event(), []

    def client(number: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for body in bodies[number::CLIENTS]:
            ask(connection, body)

    def watch() -> None:
        while not done.wait(0.25):
            health.append(ask(http.client.HTTPConnection("127.0.0.1", port)))

    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        watcher, began = pool.submit(watch), time.monotonic()
        try:
            list(pool.map(client, range(CLIENTS)))
        finally:
            done.set()
        seconds = time.monotonic() - began
        watcher.result()
    return len(bodies) / seconds, max(health)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as root:
        files = sorted(given.photos.glob("*/*.jpg"))
        files, data = files[:: max(1, len(files) // given.images)][: given.images], f"{root}/photos"
        for file in files:
            (folder := Path(data, file.parent.name)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
        compare(
            "predict --out against extract, whole commands",
            lambda n: measure(REGRAFT, "predict", given.model, data, "--out", f"{root}/predicted"),
            lambda n: measure(REGRAFT, "extract", data, "--out", f"{root}/extracted"),
            given.repeats,
        )
        measure(REGRAFT, "preprocess", data, "--out", records := f"{root}/records", "--split", "none")
        strip_head(DEFAULT_MODEL, backbone := f"{root}/backbone")
        settings = PredictionSettings(model=given.model, out=f"{root}/predicted")
        photos = [file.read_bytes() for file in files]
        bodies = [json.dumps({"instances": [{"b64": base64.b64encode(x).decode()}]}).encode() for x in photos]
        with server(given.model) as port:
            print_latency(given.model, port, photos, bodies)
            rounds = [
                (
                    steady_rate(
                        lambda: extract_features(
                            Extraction(records, backbone, f"{root}/features"), ImageSettings()
                        )
                    ),
                    steady_rate(lambda: prediction.here(settings, [data])),
                    *served_rate(port, bodies),
                )
                for _ in range(given.repeats)
            ]
    extracted, batch, served, health = zip(*rounds, strict=True)
    print(f"Images a second: extraction {spread(extracted)}, batch {spread(batch)}, served {spread(served)}")
    print(f"Batch over extraction: {spread([row[1] / row[0] for row in rounds])}")
    print(f"{CLIENTS} clients over batch: {spread([row[2] / row[1] for row in rounds])}")
    print(f"Slowest /health: {1000 * max(health):.0f} ms")


if __name__ == "__main__":
    main()
