"""A batch run's report: one page that needs no other file."""

from collections.abc import Sequence

import numpy as np

from regraft.escaping import printable
from regraft.evaluation import html
from regraft.evaluation.drift import Drift
from regraft.evaluation.reference import DriftReference
from regraft.inference.batch.output import BatchSummary
from regraft.inference.batch.parts import Outcome
from regraft.inference.batch.results import Totals
from regraft.tasks.inputs import Preview

_BINS = 20
_SHOWN_CLASSES = 30
_SHOWN_REJECTIONS = 20

Shown = Sequence[tuple[Preview, Outcome]]


def render(
    summary: BatchSummary,
    totals: Totals,
    drift: Drift,
    baseline: DriftReference | None,
    labels: list[str],
    unfamiliar: Shown,
    to_label: Shown,
) -> bytes:
    usual = baseline.predicted if baseline and baseline.predicted else [0] * len(labels)
    mix = [
        (
            label,
            totals.per_label[label],
            totals.per_label[label] / totals.per_label.total(),
            count / (sum(usual) or 1),
        )
        for label, count in zip(labels, usual, strict=True)
    ]
    page = html.render(
        "regraft.inference.batch",
        "report.html",
        title=f"Predictions of {summary.model}",
        summary=summary,
        drift=drift,
        charts=[
            _histogram("Unfamiliarity", totals.unfamiliarity, baseline.unfamiliarity, 2),
            _histogram("Confidence", totals.confidence, baseline.confidence, 1),
        ]
        if baseline
        else [],
        mix=sorted(mix, key=lambda row: -abs(row[2] - row[3]))[:_SHOWN_CLASSES],
        classes=len(labels),
        unfamiliar=unfamiliar,
        to_label=to_label,
        rejections=[row for row, _ in totals.rejected[:_SHOWN_REJECTIONS]],
    )
    return printable(page).encode()


def _histogram(
    title: str, batch: Sequence[float], held_out: Sequence[float], top: float
) -> dict[str, object]:
    """The last bin holds whatever lies past `top`."""
    shares = [np.histogram(np.clip(x, 0, top), _BINS, (0, top))[0] / len(x) for x in (batch, held_out)]
    return {
        "title": title,
        "top": top,
        "highest": float(np.max(shares)),
        "bins": np.transpose(shares).tolist(),
    }
