"""From each window's logits to a question's best answers, as run_squad.py chooses them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft.backbones.text import tokenizer
from regraft.storage.documents import Value
from regraft.tasks.qa.windows import Example, WindowSizes


class AnswerConfig(Value):
    """How a model is asked. It travels in the model's card."""

    sizes: WindowSizes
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


def _max_context_windows(example: Example) -> np.ndarray:
    """For each of the passage's tokens, the window in which it has the most text on both sides."""
    best, best_scores = np.zeros(len(example.passage.ids), int), np.full(len(example.passage.ids), -1.0)
    for number, window in enumerate(example.windows):
        positions, part = np.arange(window.length), slice(window.first, window.first + window.length)
        context = np.minimum(positions, positions[::-1]) + 0.01 * window.length
        best[part] = np.where(context > best_scores[part], number, best[part])
        best_scores[part] = np.maximum(context, best_scores[part])
    return best


def decode(example: Example, logits: Sequence[np.ndarray], config: AnswerConfig) -> AnswerPrediction:
    """`logits` has an array of shape (2, tokens) for each window."""
    best_windows, spans = _max_context_windows(example), []
    for number, (window, window_logits) in enumerate(zip(example.windows, logits, strict=True)):
        starts, ends = window_logits[:, window.offset : window.offset + window.length]
        eligible = np.flatnonzero(best_windows[window.first : window.first + window.length] == number)
        firsts = eligible[np.argsort(-starts[eligible], kind="stable")[: config.n_best_size]]
        lasts = firsts[:, None] + np.arange(min(config.max_answer_length, window.length))
        scores = np.where(
            lasts < window.length, starts[firsts, None] + ends[lasts % max(len(ends), 1)], -np.inf
        )
        for index in np.argsort(-scores, axis=None, kind="stable")[: 2 * config.n_best_size]:
            first, last = firsts[index // lasts.shape[1]], lasts.flat[index]
            if last < window.length:
                spans.append(
                    (float(starts[first]), float(ends[last]), window.first + first, window.first + last)
                )
    by_text: dict[str, Span] = {}
    for start_logit, end_logit, first, last in sorted(spans, key=lambda span: -span[0] - span[1]):
        start, end = tokenizer.char_span(example.question.context, example.passage, first, last)
        text = example.question.context[start:end]
        if len(by_text) < config.n_best_size:
            by_text.setdefault(text, Span(text, start, start_logit, end_logit))
    null = min(
        (Span("", -1, *map(float, window_logits[:, 0])) for window_logits in logits), key=lambda c: c.logit
    )
    candidates = list(by_text.values()) or [null]  # a passage of control characters has no tokens
    chosen, odds, threshold = (
        candidates[0],
        null.logit - candidates[0].logit,
        config.null_score_diff_threshold,
    )
    if threshold is not None and by_text:
        candidates = sorted([*candidates, null], key=lambda candidate: -candidate.logit)
        chosen = null if odds > threshold else chosen
    score = np.exp(chosen.logit - special.logsumexp([candidate.logit for candidate in candidates]))
    return AnswerPrediction(example.question.id, chosen.text, chosen.start, float(score), odds, candidates)
