"""A model's ONNX export in int8 against float: the time for one input, the score, and export's memory.

Usage: python benchmarks/int8.py MODEL DATA [--repeats 5]
DATA is labelled. The model's own examples are left out of the scores.
"""

import argparse
import functools
import tempfile
from typing import Any

import numpy as np
from measuring import REGRAFT, measure, spread

from regraft.inference.export import checks, onnx_session
from regraft.parallel import cores

TOKENS = 24


def example(card: dict[str, Any]) -> dict[str, np.ndarray]:
    """Returns one input. The time depends on its shape alone."""
    sizes = {"batch": 1, "tokens": TOKENS}
    return {
        one["name"]: np.ones([sizes.get(n, n) for n in one["shape"]], one["dtype"]) for one in card["inputs"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        exports = {
            "float": measure(REGRAFT, "export", given.model, "--out", f"{root}/float", "--json"),
            "int8": measure(
                REGRAFT,
                "export",
                given.model,
                "--out",
                f"{root}/int8",
                "--json",
                "--quantize",
                "int8",
                "--data",
                given.data,
            ),
        }
        for name, export in exports.items():
            card = export.result()
            took = f"{export.seconds:.0f} s and {export.megabytes:,.0f} MB"
            print(f"{name}: {card['size_bytes'] / 1e6:.1f} MB; export took {took}")
        print(
            "{measure} on {examples:,}: {model:.2f}, in int8 {export:.2f}".format(**card["score"]),
            card["layers"],
        )
        for threads in (1, cores()):
            load = functools.partial(onnx_session.load, outputs=card["outputs"], threads=threads)
            # Each in turn, so that neither's idle threads slow the other.
            rounds = [
                [checks.latency_ms(load(f"{root}/{name}/model.onnx"), example(card)) for name in exports]
                for _ in range(given.repeats)
            ]
            floats, integers = zip(*rounds, strict=True)
            ratio = spread([one / other for one, other in rounds])
            print(f"{threads} threads: float {spread(floats)} ms, int8 {spread(integers)} ms; ratio {ratio}")


if __name__ == "__main__":
    main()
