"""Runs an export beside its model, and refuses one that disagrees."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from regraft import progress
from regraft.errors import RegraftError
from regraft.evaluation import paired
from regraft.evaluation.measures import Measure
from regraft.evaluation.metrics import left_out
from regraft.inference.export.description import Agreement, Scored
from regraft.records.manifest import Manifest
from regraft.spool import Spool
from regraft.tasks.exportable import Arrays, Exportable

FLOAT_TOLERANCE = 1e-3
# The share of the probability that int8 may move on average. A sound export stays far below it.
_INT8_SHIFT = 0.15
_TIMED_RUNS = 30
_TIMED_SECONDS = 3

Run = Callable[[Arrays], Arrays]


class AgreementTally:
    def __init__(self) -> None:
        self._rows = self._same = 0
        self._largest = self._shift = 0.0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        if actual.shape != expected.shape or not np.isfinite(actual).all():
            raise RegraftError(
                "The export's output is not finite, or not of the model's shape. Try the other --format."
            )
        differences = np.abs(actual - expected)
        self._rows += len(actual)
        self._same += int((actual.argmax(axis=1) == expected.argmax(axis=1)).sum())
        self._largest = max(self._largest, float(differences.max()))
        self._shift += differences.sum() / 2

    def result(self) -> Agreement:
        rows = self._rows
        return Agreement(
            rows=rows,
            max_difference=self._largest,
            mean_shift=self._shift / rows,
            same_answer=self._same / rows,
        )


def on_probes(model: Exportable, original: Run, exported: Run) -> Agreement:
    comparison = AgreementTally()
    for batch in model.probes():
        comparison.add(model.probabilities(original(batch)), model.probabilities(exported(batch)))
    return comparison.result()


def on_records(
    model: Exportable,
    original: Run,
    exported: Run,
    records: str,
    split: str,
    measure: Measure,
    unseen: list[int],
) -> tuple[Scored, Scored]:
    """Returns the scores of both on every example, and on the `unseen` rows alone.

    They run in turn: side by side, each runtime's waiting threads would slow the other.
    """
    examples = Manifest.read(records).split(split).examples
    kept = Spool[np.ndarray](block_items=64)
    comparison = AgreementTally()

    def keeping(batch: Arrays) -> Arrays:
        kept.append(model.probabilities(outputs := original(batch)))
        return outputs

    with progress.meter("Scoring the model", examples):
        before = model.score(records, split, keeping)
    expected = iter(kept)

    def comparing(batch: Arrays) -> Arrays:
        comparison.add(next(expected), model.probabilities(outputs := exported(batch)))
        return outputs

    with progress.meter("Scoring the export", examples):
        after = model.score(records, split, comparing)
    whole = Scored(
        measure=measure.name,
        examples=examples,
        model=100 * measure(before.rows) if before.rows else None,
        export=100 * measure(after.rows) if after.rows else None,
        summary=after.summary,
        agreement=comparison.result(),
    )
    if len(unseen) == examples or not (before.rows and after.rows):
        return whole, whole
    note = left_out(examples - len(unseen), examples)
    fields: dict[str, object] = {"examples": len(unseen), "model": None, "export": None}
    fields["summary"] = f"score unknown; {note}"
    if unseen:
        estimate = paired.estimate(measure, after.rows.take(unseen))
        fields |= {"model": 100 * measure(before.rows.take(unseen)), "export": estimate.value}
        fields["summary"] = f"{measure.name} {estimate} on {len(unseen):,} examples; {note}"
    return whole, whole.model_copy(update=fields)


def refuse_disagreement(agreement: Agreement, is_quantized: bool, inputs: str) -> None:
    if not is_quantized and agreement.max_difference > FLOAT_TOLERANCE:
        raise RegraftError(
            f"The export disagrees with the model: on {inputs}, a probability differs by "
            f"{agreement.max_difference:.2g}, and {FLOAT_TOLERANCE:g} is allowed. Nothing was written.\n"
            "Try the other --format, and please report this."
        )
    if agreement.mean_shift > _INT8_SHIFT:
        raise RegraftError(
            f"The int8 export disagrees with the model: on {inputs}, {agreement.mean_shift:.0%} of the "
            f"probability has moved, and {_INT8_SHIFT:.0%} is allowed. Nothing was written.\n"
            "Leave out --quantize, or try the other --format."
        )


def refuse_lower_score(score: Scored, max_drop: float) -> None:
    if score.model is not None and score.export is not None and score.model - score.export > max_drop + 1e-9:
        raise RegraftError(
            f"The export's {score.measure} is {score.export:.2f}, and the model's {score.model:.2f}, on "
            f"{score.examples:,} examples. Nothing was written.\n"
            f"Leave out --quantize, or allow a loss of over {max_drop:g} points with --max-score-drop."
        )


def latency_ms(exported: Run, example: Arrays) -> float:
    exported(example)
    seconds = list[float]()
    while len(seconds) < 3 or (len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS):
        start = time.perf_counter()
        exported(example)
        seconds.append(time.perf_counter() - start)
    return round(1000 * statistics.median(seconds), 2)
