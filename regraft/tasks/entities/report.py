"""Entity tagging's part of the report."""

from collections.abc import Sequence
from typing import Any

from regraft.evaluation import html
from regraft.evaluation.metrics import Metrics
from regraft.tasks.entities.data.records import read_documents

# Of a long text, only this many characters either side of a mistake are shown.
_MARGIN = 120


def section(evaluation: str, records: str, findings: str) -> str:
    metrics = Metrics.read(evaluation).model_dump()
    mistakes = [mistake for own in metrics["confident_mistakes"].values() for mistake in own]
    positions = {mistake["position"] for mistake in mistakes}
    documents = {n: one for n, one in enumerate(read_documents(records, metrics["split"])) if n in positions}
    for mistake in mistakes:
        document = documents[mistake["position"]]
        spans = {role: mistake[role] for role in ("expected", "given") if mistake[role]}
        start = min(span[0] for span in spans.values())
        end = max(span[1] for span in spans.values())
        mistake["name"] = document.name
        mistake["lines"] = {role: _around(document.text, span, start, end) for role, span in spans.items()}
    return html.render("regraft.tasks.entities", "report.html", metrics=metrics)


def _around(text: str, span: Sequence[Any], start: int, end: int) -> tuple[str, str, str, str]:
    """Returns the text before a span, in it and after it, and its type. `start` to `end` is never cut."""
    first, stop, label = span
    before = "… " * (start > _MARGIN) + text[max(start - _MARGIN, 0) : first]
    after = text[stop : end + _MARGIN] + " …" * (end + _MARGIN < len(text))
    return before, text[first:stop], after, label
