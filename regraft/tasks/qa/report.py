"""The question answering task's part of the report."""

import itertools

from regraft.evaluation import html
from regraft.evaluation.metrics import Metrics
from regraft.records.manifest import Manifest
from regraft.tasks.qa import records
from regraft.tasks.qa.squad import Answer, Question

# Of a long passage, only this many characters either side of a mark are shown.
_MARGIN = 400


def section(evaluation: str, folder: str) -> str:
    metrics = Metrics.read(evaluation).model_dump()
    ids = {mistake["id"] for mistake in metrics["confident_mistakes"]}
    every = records.read_questions(folder, Manifest.read(folder), metrics["split"])
    questions = {question.id: question for question in every if question.id in ids}
    mistakes = [
        mistake
        | {
            "question": (question := questions[mistake["id"]]),
            "expected": list(dict.fromkeys(answer.text for answer in question.answers or ())),
            "parts": _highlight(question, Answer(mistake["answer"], mistake["start"])),
        }
        for mistake in metrics["confident_mistakes"]
    ]
    return html.render("regraft.tasks.qa", "report.html", metrics=metrics, mistakes=mistakes)


def _highlight(question: Question, predicted: Answer) -> list[tuple[str, str]]:
    """The passage in parts, each with the class that marks it."""
    context = question.context
    spans = [
        (answer.start, answer.start + len(answer.text), kind)
        for answer, kind in ((predicted, "wrong"), *((answer, "right") for answer in question.answers or ()))
        if answer.start >= 0
    ]
    edges = sorted({0, len(context), *(edge for start, end, _ in spans for edge in (start, end))})
    parts = []
    for start, end in itertools.pairwise(edges):
        kind = next((kind for first, last, kind in spans if first <= start < last), "")
        text = context[start:end]
        parts.append((f"{text[:_MARGIN]} … {text[-_MARGIN:]}" if len(text) > 3 * _MARGIN else text, kind))
    return parts
