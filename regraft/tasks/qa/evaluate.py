"""Scores answers by SQuAD's exact match and F1, from 0 to 100, and writes run_squad.py's three files."""

import collections
import json
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regraft import storage
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.rows import MeanRows
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.decoding import AnswerPrediction

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CONSTANTS_TRIED = 5

_MAX_MISTAKES = 20


def _normalize(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def score_one(answer: str, question: Question) -> tuple[float, float]:
    """Returns an answer's exact match and F1, each against the reference that suits it best."""
    predicted = _normalize(answer)
    # One that normalises to nothing would reward abstaining, so it counts only where there is no other.
    references = [words for a in question.answers or () if (words := _normalize(a.text))] or [[]]

    def f1(words: list[str]) -> float:
        shared = (collections.Counter(words) & collections.Counter(predicted)).total()
        return (
            2 * shared / (len(words) + len(predicted)) if words and predicted else float(words == predicted)
        )

    return 100.0 * (predicted in references), 100.0 * max(map(f1, references))


def score(answers: Mapping[str, str], questions: Sequence[Question]) -> dict[str, float]:
    """Scores the answers, given by id. If any question is unanswerable, each kind is also scored apart."""
    scores = np.array([score_one(answers[question.id], question) for question in questions])
    has_answer = np.array([bool(question.answers) for question in questions])
    kinds = {} if has_answer.all() else {"has_answer_": scores[has_answer], "no_answer_": scores[~has_answer]}
    metrics: dict[str, float] = {}
    for name, part in ({"": scores} | kinds).items():
        if len(part):
            exact, f1 = part.mean(axis=0).tolist()
            metrics |= {f"{name}examples": len(part), f"{name}exact_match": exact, f"{name}f1": f1}
    return metrics


def best_constant(questions: Sequence[Question]) -> tuple[str, list[float]]:
    """Returns the constant answer with the best F1, of "" and the commonest references, and each F1."""
    counts = collections.Counter(" ".join(_normalize(q.answers[0].text)) for q in questions if q.answers)
    answers = ["", *(text for text, _ in counts.most_common(_CONSTANTS_TRIED))]
    scored = ((answer, [score_one(answer, question)[1] for question in questions]) for answer in answers)
    return max(scored, key=lambda pair: sum(pair[1]))


def best_threshold(spans: Sequence[str], null_odds: Sequence[float], questions: Sequence[Question]) -> float:
    """Finds the null odds above which abstaining gives the highest F1.

    Args:
        spans: The text of each question's best span.
        null_odds: Each question's null score less that span's.
        questions: The questions, with their reference answers.
    """
    gains = [score_one(span, q)[1] - score_one("", q)[1] for span, q in zip(spans, questions, strict=True)]
    odds, groups = np.unique(null_odds, return_inverse=True)
    answered = int(np.argmax(np.r_[0, np.cumsum(np.bincount(groups, gains))]))
    edges = np.r_[odds[0] - 2, odds, odds[-1] + 2]
    return float(edges[answered] + edges[answered + 1]) / 2


def write_predictions(predictions: list[AnswerPrediction], out: str) -> None:
    by_id = sorted(predictions, key=lambda p: p.id)
    for name, content in (
        ("predictions", {p.id: p.answer for p in by_id}),
        ("nbest_predictions", {p.id: _n_best(p) for p in by_id}),
        ("null_odds", {p.id: p.null_odds for p in by_id}),
    ):
        storage.write_bytes(f"{out}/{name}.json", json.dumps(content, indent=4).encode() + b"\n")


def score_answers(
    questions: list[Question], predictions: list[AnswerPrediction], null_threshold: float | None
) -> Evaluation:
    count = len(questions)
    threshold = {"null_score_diff_threshold": null_threshold}
    if any(question.answers is None for question in questions):
        return Evaluation(
            {"examples": count, "exact_match": None, "f1": None, "confident_mistakes": [], **threshold},
            f"answers written for {count:,} questions, which have none to score by",
        )
    metrics = score({p.id: p.answer for p in predictions}, questions)
    constant, baseline_scores = best_constant(questions)
    rows = MeanRows(
        scores=np.array([score_one(p.answer, q)[1] for p, q in zip(predictions, questions, strict=True)])
        / 100,
        confidence=np.array([p.score for p in predictions]),
        baseline_name=f'always answering "{constant}"' if constant else "never answering",
        baseline_scores=np.array(baseline_scores) / 100,
    )
    wrong = [p for p, f1 in zip(predictions, rows.scores, strict=True) if not f1]
    most_confident = sorted(wrong, key=lambda p: -p.score)[:_MAX_MISTAKES]
    mistakes = [{"id": p.id, "answer": p.answer, "start": p.start, "score": p.score} for p in most_confident]
    summary = f"exact match {metrics['exact_match']:.2f}, F1 {metrics['f1']:.2f} on {count:,} questions"
    for key, name in (("has_answer_f1", "with an answer"), ("no_answer_f1", "without")):
        summary += f"; F1 {metrics[key]:.2f} {name}" if key in metrics else ""
    fields = {**metrics, **threshold, "confident_mistakes": mistakes}
    return Evaluation(fields, summary, rows=rows)


def _n_best(prediction: AnswerPrediction) -> list[dict[str, Any]]:
    return [
        {"text": span.text, "probability": p, "start_logit": span.start_logit, "end_logit": span.end_logit}
        for span, p in zip(prediction.candidates, prediction.probabilities(), strict=True)
    ]
