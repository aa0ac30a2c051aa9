"""Scores answers, and writes run_squad.py's three files."""

import json
from typing import Any

import numpy as np

from regraft import storage
from regraft.evaluation.metrics import Evaluation
from regraft.evaluation.rows import MeanRows
from regraft.tasks.qa.data.squad import Question
from regraft.tasks.qa.decoding import AnswerPrediction
from regraft.tasks.qa.metrics import best_constant, score, score_one

_MAX_MISTAKES = 20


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
    count, threshold = len(questions), {"null_score_diff_threshold": null_threshold}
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
