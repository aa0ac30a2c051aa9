"""Measures text classification on whole documents, on pairs and on large tables.

    python benchmarks/texts.py DIR SCRATCH_DIR [CASE ...]

DIR holds polarity and banking77. The cases are the functions in CASES, and by default all run.
"""

import csv
import json
import random
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from measuring import REGRAFT, Measured, measure

INTENTS = {
    "card_arrival": "a card that has not come",
    "exchange_rate": "exchange rates",
    "age_limit": "an age limit",
}


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Path:
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
    return path


def report(name: str, run: Measured, result: str = "") -> None:
    print(f"| {name} | {result} | {run.seconds:.0f} s | {run.megabytes:,.0f} MB |", flush=True)


def train(name: str, data: Path, out: Path, *flags: object) -> None:
    run = measure(REGRAFT, "run", data, "--out", out, "--search", "none", *flags)
    scores = json.loads((out / "metrics.json").read_text())
    interval = f"{100 * scores['accuracy_low']:.1f} to {100 * scores['accuracy_high']:.1f}"
    report(name, run, f"{scores['accuracy']:.1%} ({interval}) on {scores['examples']}")


def queries(data: Path) -> dict[str, list[str]]:
    with open(data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {intent: [row["text"] for row in rows if row["category"] == intent] for intent in INTENTS}


def polarity(data: Path, scratch: Path) -> None:
    reviews = data / "polarity/txt_sentoken"
    train("Whole reviews", reviews, scratch / "whole", "--mode", "features")
    train("Their first 256 tokens", reviews, scratch / "start", "--mode", "features", "--max-tokens", 256)


def last_tenth(data: Path, scratch: Path) -> None:
    """450 words of a film review, and then 50 of queries with one intent, which is the label."""
    rng = random.Random(0)
    asked = queries(data)
    rows = []
    for path in sorted((data / "polarity/txt_sentoken").glob("*/*.txt"))[::3]:
        intent = rng.choice(list(INTENTS))
        ending = " ".join(rng.sample(asked[intent], 12)).split()[:50]
        rows.append((" ".join([*(2 * path.read_text("latin-1").split())[:450], *ending]), intent))
    table = write(scratch / "tenth.csv", ("text", "label"), rows)
    train("The answer in the last tenth", table, scratch / "tenth", "--mode", "features")


def pairs(data: Path, scratch: Path) -> None:
    """A query, and a question that asks for its intent half of the time. Either alone gives 50%."""
    rng = random.Random(0)
    rows = []
    for intent, texts in queries(data).items():
        for text in texts:
            other = rng.choice([name for name in INTENTS if name != intent])
            rows += [(f"Is this about {INTENTS[name]}?", text, name == intent) for name in (intent, other)]
    table = write(scratch / "pairs.csv", ("question", "query", "label"), rows)
    flags = "--text-column", "question,query", "--text-pair", "--group-column", "query"
    train("A pair, frozen", table, scratch / "frozen-pairs", *flags, "--mode", "features")
    train("A pair, fine-tuned", table, scratch / "pairs", *flags)


def numbered(data: Path, path: Path, count: int) -> Path:
    labelled = [(text, intent) for intent, texts in queries(data).items() for text in texts]
    rows = (
        (f"{text} Ticket {n}", intent) for n in range(count) for text, intent in [labelled[n % len(labelled)]]
    )
    return write(path, ("text", "label"), rows)


def memory(data: Path, scratch: Path) -> None:
    for count in (200_000, 2_000_000):
        table = numbered(data, scratch / "many.csv", count)
        report(
            f"`preprocess` of {count:,} texts",
            measure(REGRAFT, "preprocess", table, "--out", scratch / str(count)),
        )


def refusal(data: Path, scratch: Path) -> None:
    table = numbered(data, scratch / "too-many.csv", 10_000_000)
    report("`check` refuses 10,000,000 texts", measure(REGRAFT, "check", table, status=1))


CASES = {case.__name__: case for case in (polarity, last_tenth, pairs, memory, refusal)}

if __name__ == "__main__":
    folder, work = map(Path, sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or CASES:
        CASES[chosen](folder, work)
