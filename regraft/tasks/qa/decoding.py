"""From each window's logits to a question's best answers, as run_squad.py chooses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft.backbones.text import tokenizer
from regraft.storage.documents import Value
from regraft.tasks.qa.windows import Sizes, Windowed


class Answering(Value):
    """How a model is asked. It travels in the model's card."""

    sizes: Sizes
    n_best_size: int = 20
    max_answer_length: int = 30
    # It abstains when the null's score beats the best span's by more than this. None: it never does.
    null_score_diff_threshold: float | None = None


@dataclass(frozen=True)
class Span:
    text: str
    start: int  # in the passage's characters; -1 for no answer
    start_logit: float
    end_logit: float

    @property
    def logit(self) -> float:
        return self.start_logit + self.end_logit


@dataclass(frozen=True)
class AnswerPrediction:
    id: str
    answer: str  # empty if the model abstains
    start: int
    score: float  # its probability among `candidates`
    null_odds: float
    candidates: list[Span]

    def probabilities(self) -> list[float]:
        return special.softmax([candidate.logit for candidate in self.candidates]).tolist()


def _best_windows(item: Windowed) -> np.ndarray:
    """For each of the passage's tokens, the window in which it has the most text on both sides."""
    best, most = np.zeros(len(item.passage.ids), int), np.full(len(item.passage.ids), -1.0)
    for number, window in enumerate(item.windows):
        places, part = np.arange(window.length), slice(window.first, window.first + window.length)
        context = np.minimum(places, places[::-1]) + 0.01 * window.length
        best[part] = np.where(context > most[part], number, best[part])
        most[part] = np.maximum(context, most[part])
    return best


def decode(item: Windowed, logits: Sequence[np.ndarray], how: Answering) -> AnswerPrediction:
    """`logits` has an array of shape (2, tokens) for each window."""
    owners, spans = _best_windows(item), []
    for number, (window, pair) in enumerate(zip(item.windows, logits, strict=True)):
        starts, ends = pair[:, window.offset : window.offset + window.length]
        own = np.flatnonzero(owners[window.first : window.first + window.length] == number)
        firsts = own[np.argsort(-starts[own], kind="stable")[: how.n_best_size]]
        lasts = firsts[:, None] + np.arange(min(how.max_answer_length, window.length))
        scores = np.where(
            lasts < window.length, starts[firsts, None] + ends[lasts % max(len(ends), 1)], -np.inf
        )
        for place in np.argsort(-scores, axis=None, kind="stable")[: 2 * how.n_best_size]:
            first, last = firsts[place // lasts.shape[1]], lasts.flat[place]
            if last < window.length:
                spans.append(
                    (float(starts[first]), float(ends[last]), window.first + first, window.first + last)
                )
    by_text: dict[str, Span] = {}
    for start_logit, end_logit, first, last in sorted(spans, key=lambda span: -span[0] - span[1]):
        start, end = tokenizer.cut(item.question.context, item.passage, first, last)
        text = item.question.context[start:end]
        if len(by_text) < how.n_best_size:
            by_text.setdefault(text, Span(text, start, start_logit, end_logit))
    null = min((Span("", -1, *map(float, pair[:, 0])) for pair in logits), key=lambda c: c.logit)
    candidates = list(by_text.values()) or [null]  # a passage of control characters has no tokens
    chosen, odds, threshold = candidates[0], null.logit - candidates[0].logit, how.null_score_diff_threshold
    if threshold is not None and by_text:
        candidates = sorted([*candidates, null], key=lambda candidate: -candidate.logit)
        chosen = null if odds > threshold else chosen
    score = np.exp(chosen.logit - special.logsumexp([candidate.logit for candidate in candidates]))
    return AnswerPrediction(item.question.id, chosen.text, chosen.start, float(score), odds, candidates)
