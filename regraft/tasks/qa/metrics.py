"""SQuAD's official exact match and F1, from 0 to 100."""

import collections
import re
import string
from collections.abc import Mapping, Sequence

import numpy as np

from regraft.tasks.qa.data.squad import Question

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CONSTANTS_TRIED = 5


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
