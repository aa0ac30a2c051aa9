"""Scores a model on a split of records, and writes run_squad.py's three files."""

import json
from typing import Any

from regraft import progress, storage
from regraft.evaluation.metrics import Evaluation, PerExampleScores
from regraft.records.manifest import Manifest
from regraft.settings import PredictOptions
from regraft.tasks.qa import records
from regraft.tasks.qa.decoding import AnswerPrediction
from regraft.tasks.qa.metrics import score, score_one
from regraft.tasks.qa.predict import QuestionModel
from regraft.tasks.qa.squad import Question

_MAX_MISTAKES = 20


def evaluate(model_folder: str, folder: str, split: str, out: str, options: PredictOptions) -> Evaluation:
    """The questions are tokenised again, by the model's own vocabulary and as `predict` does it."""
    questions = list(records.read_questions(folder, Manifest.read(folder), split))
    model = QuestionModel(model_folder, options)
    if model.answering.null_score_diff_threshold is None and any(q.answers == () for q in questions):
        if model.card.history:
            progress.note(
                "Warning: this model was trained without unanswerable questions, so it never abstains."
            )
        else:
            progress.note(
                "This model has no tuned null threshold, so 0 is used (--null-score-diff-threshold)."
            )
            model.answering = model.answering.model_copy(update={"null_score_diff_threshold": 0.0})
    with progress.meter("Answering", len(questions), announce=True):
        predictions = model.predict(questions)
    by_id = sorted(predictions, key=lambda prediction: prediction.id)
    answers = {prediction.id: prediction.answer for prediction in by_id}
    for name, content in (
        ("predictions", answers),
        ("nbest_predictions", {prediction.id: _n_best(prediction) for prediction in by_id}),
        ("null_odds", {prediction.id: prediction.null_odds for prediction in by_id}),
    ):
        storage.write_bytes(f"{out}/{name}.json", json.dumps(content, indent=4).encode() + b"\n")
    threshold = {"null_score_diff_threshold": model.answering.null_score_diff_threshold}
    if any(question.answers is None for question in questions):
        metrics: dict[str, Any] = {
            "examples": len(questions),
            "exact_match": None,
            "f1": None,
            "confident_mistakes": [],
        }
        return Evaluation(
            metrics | threshold,
            f"answers written for {len(questions):,} questions, which have none to score by",
        )
    metrics = score(answers, questions)
    pairs = list(zip(predictions, questions, strict=True))
    per_example = PerExampleScores(
        measure="F1",
        baseline="never answering",
        scores=[score_one(prediction.answer, question)[1] for prediction, question in pairs],
        baseline_scores=[score_one("", question)[1] for question in questions],
        confidence=[prediction.score for prediction in predictions],
    )
    wrong = [pair for pair, points in zip(pairs, per_example.scores, strict=True) if not points]
    mistakes = [_mistake(*pair) for pair in sorted(wrong, key=lambda pair: -pair[0].score)[:_MAX_MISTAKES]]
    summary = (
        f"exact match {metrics['exact_match']:.2f}, F1 {metrics['f1']:.2f} on {len(questions):,} questions"
    )
    for part, name in (("has_answer", "with an answer"), ("no_answer", "without")):
        summary += f"; F1 {metrics[f'{part}_f1']:.2f} {name}" if f"{part}_f1" in metrics else ""
    return Evaluation(
        {**metrics, **threshold, "confident_mistakes": mistakes}, summary, per_example=per_example
    )


def _n_best(prediction: AnswerPrediction) -> list[dict[str, Any]]:
    return [
        {
            "text": span.text,
            "probability": probability,
            "start_logit": span.start_logit,
            "end_logit": span.end_logit,
        }
        for span, probability in zip(prediction.candidates, prediction.probabilities(), strict=True)
    ]


def _mistake(prediction: AnswerPrediction, question: Question) -> dict[str, Any]:
    return {
        "id": question.id,
        "answer": prediction.answer,
        "start": prediction.start,
        "score": prediction.score,
    }
