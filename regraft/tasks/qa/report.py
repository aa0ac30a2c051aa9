"""The question answering task's part of the report."""

import itertools

from regraft.evaluation import html
from regraft.evaluation.metrics import Metrics
from regraft.records.manifest import Manifest
from regraft.tasks.qa.data import records
from regraft.tasks.qa.data.squad import Answer, Question

# Of a long passage, only this many characters either side of a highlight are shown.
_MARGIN = 400


def section(evaluation: str, folder: str, findings: str) -> str:
    """Renders the HTML for an evaluation's folder. `folder` holds the records that were scored."""
    metrics = Metrics.read(evaluation).model_dump()
    mistakes = metrics["confident_mistakes"]
    ids = {mistake["id"] for mistake in mistakes}
    split = records.read_questions(folder, Manifest.read(folder), metrics["split"])
    questions = {question.id: question for question in split if question.id in ids}
    for mistake in mistakes:
        mistake["question"] = question = questions[mistake["id"]]
        mistake["expected"] = list(dict.fromkeys(answer.text for answer in question.answers or ()))
        mistake["parts"] = _highlight(question, Answer(mistake["answer"], mistake["start"]))
    return html.render("regraft.tasks.qa", "report.html", metrics=metrics, mistakes=mistakes)


def _highlight(question: Question, predicted: Answer) -> list[tuple[str, str]]:
    """Splits the passage into parts, each with the CSS class that highlights it, if any."""
    context = question.context
    answers = [(predicted, "wrong"), *((answer, "right") for answer in question.answers or ())]
    spans = [(span.start, span.start + len(span.text), kind) for span, kind in answers if span.start >= 0]
    edges = sorted({0, len(context), *(edge for start, end, _ in spans for edge in (start, end))})
    parts = []
    for start, end in itertools.pairwise(edges):
        kind = next((kind for first, last, kind in spans if first <= start < last), "")
        text = context[start:end]
        parts.append((f"{text[:_MARGIN]} … {text[-_MARGIN:]}" if len(text) > 3 * _MARGIN else text, kind))
    return parts
