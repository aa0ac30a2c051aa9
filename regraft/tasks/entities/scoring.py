"""Scores entities by their exact span and type."""

import collections
import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from regraft.evaluation import paired
from regraft.evaluation.measures import MACRO_F1, MICRO_F1
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.rows import CountRows
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.decoding import TaggedText

KINDS = ("missed", "invented", "mistyped", "wrong_edges")
_SHOWN_MISTAKES = 10


def count(
    truth: Sequence[Collection[Span]],
    predicted: Sequence[Collection[Span]],
    labels: Collection[str] = (),
    confidence: Sequence[float] = (),
) -> CountRows:
    """Returns a row for each document, and a column for each of `labels` and for any other type."""
    names = sorted({*labels, *(span.label for spans in (*truth, *predicted) for span in spans)})
    columns = {name: number for number, name in enumerate(names)}
    counts = np.zeros((3, len(truth), len(names)), np.int32)
    for row, (expected, given) in enumerate(zip(truth, predicted, strict=True)):
        for matrix, spans in zip(counts, (expected, given, set(expected) & set(given)), strict=True):
            for span in spans:
                matrix[row, columns[span.label]] += 1
    expected_count, given_count, hits = counts.sum(axis=2)
    totals = expected_count + given_count
    scores = np.where(totals > 0, 2 * hits / np.maximum(totals, 1), 1.0)
    return CountRows(
        scores, np.array(confidence) if confidence else np.ones(len(truth)), tuple(names), *counts
    )


class Results:
    """The predictions for a split, which can be scored in any part."""

    def __init__(self, labels: Sequence[str], groups: Sequence[str] = ()) -> None:
        self._labels = labels
        self._groups = groups
        self._truth = list[Sequence[Span]]()
        self._predicted = list[dict[Span, float]]()
        self._confidence = list[float]()

    def add(self, truth: Sequence[Span], prediction: TaggedText) -> None:
        self._truth.append(truth)
        self._predicted.append({entity.span(): entity.probability for entity in prediction.entities})
        self._confidence.append(prediction.confidence)

    def rows(self) -> CountRows:
        return count(self._truth, self._predicted, self._labels, self._confidence).grouped(self._groups)

    def score(self, positions: Sequence[int]) -> Evaluation:
        rows = self.rows().take(list(positions))
        figures = _figures(rows)
        per_class = [{"label": name} | _figures(rows.over([name])) for name in rows.names]
        metrics = figures | {
            "examples": len(rows),
            "macro_f1": MACRO_F1(rows),
            "per_class": per_class,
            **self._mistakes(positions),
        }
        unknown = ", ".join(name for name in rows.names if name not in self._labels)
        warning = (
            f"The model does not know these types, so each counts as missed: {unknown}." if unknown else ""
        )
        return Evaluation(metrics, _summary(metrics), rows=rows, warning=warning)

    def _mistakes(self, positions: Sequence[int]) -> dict[str, Any]:
        """Counts each kind, and gives the most confident by their document's position in the split."""
        by_kind = collections.defaultdict[str, list[dict[str, Any]]](list)
        for position in positions:
            for kind, expected, given in _differences(self._truth[position], self._predicted[position]):
                probability = self._predicted[position][given] if given else self._confidence[position]
                mistake = {
                    "position": position,
                    "expected": expected and expected[:3],
                    "given": given and given[:3],
                }
                by_kind[kind].append(mistake | {"probability": probability})
        return {
            "mistakes": {kind: len(by_kind[kind]) for kind in KINDS},
            "confident_mistakes": {
                kind: heapq.nlargest(_SHOWN_MISTAKES, by_kind[kind], lambda mistake: mistake["probability"])
                for kind in KINDS
            },
        }


def _differences(
    truth: Collection[Span], predicted: Collection[Span]
) -> Iterator[tuple[str, Span | None, Span | None]]:
    """Yields the kind of each mistake, with the expected span and the one that was given."""
    later = sorted(set(truth) - set(predicted), reverse=True)
    unmet = list[Span]()
    for given in sorted(set(predicted) - set(truth)):
        while later and later[-1].start < given.end:
            unmet.append(later.pop())
        yield from (("missed", span, None) for span in unmet if span.end <= given.start)
        unmet = [span for span in unmet if span.end > given.start]
        near = [span for span in unmet if span.overlaps(given)]
        same_place = [span for span in near if span._replace(label=given.label) == given]
        if expected := next(iter(same_place or near), None):
            unmet.remove(expected)
        yield "mistyped" if same_place else "wrong_edges" if near else "invented", expected, given
    yield from (("missed", span, None) for span in (*unmet, *later))


def _figures(rows: CountRows) -> dict[str, Any]:
    """The interval resamples documents."""
    entities, given, hits = (int(matrix.sum()) for matrix in rows.counts())
    estimate = paired.estimate(MICRO_F1, rows)
    is_defined = entities + given > 0
    return {
        "entities": entities,
        "precision": hits / given if given else None,
        "recall": hits / entities if entities else None,
        "f1": MICRO_F1(rows) if is_defined else None,
        "f1_low": estimate.low / 100 if is_defined else None,
        "f1_high": estimate.high / 100 if is_defined else None,
    }


def _summary(metrics: dict[str, Any]) -> str:
    f1, low, high, precision, recall = (
        "n/a" if metrics[name] is None else f"{metrics[name]:.1%}"
        for name in ("f1", "f1_low", "f1_high", "precision", "recall")
    )
    return (
        f"F1 {f1} (95% interval {low} to {high}) on {metrics['entities']:,} entities in "
        f"{metrics['examples']:,} texts; precision {precision}, recall {recall}"
    )
