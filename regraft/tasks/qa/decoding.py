"""Chooses a question's best answers from its windows' logits, as run_squad.py does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft.backbones.text.tokenizer import char_span
from regraft.storage.documents import Value
from regraft.tasks.qa.windows import Example, WindowSizes
from regraft.tokens.windows import best_windows


class AnswerConfig(Value):
    """Holds the settings for answering, which are stored in the model card.

    The model abstains when the null score beats the best span's by more than `null_score_diff_threshold`.
    If that is None, it never does.
    """

    sizes: WindowSizes
    n_best_size: int = 20
    max_answer_length: int = 30
    null_score_diff_threshold: float | None = None

    def with_threshold(self, threshold: float | None) -> "AnswerConfig":
        return self.model_copy(update={"null_score_diff_threshold": threshold})


@dataclass(frozen=True)
class AnswerSpan:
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
    candidates: list[AnswerSpan]
    unfamiliarity: float | None = None  # None if the model has no reference

    def probabilities(self) -> list[float]:
        return special.softmax([candidate.logit for candidate in self.candidates]).tolist()


def decode(example: Example, logits: Sequence[np.ndarray], config: AnswerConfig) -> AnswerPrediction:
    """Ranks the spans of all windows, and answers or abstains.

    Args:
        example: A question and its windows.
        logits: For each window, the start and end logits, of shape (2, tokens).
        config: The limits on answers, and the threshold for abstaining.
    """
    chosen = best_windows(example.windows)
    spans = []
    for number, (window, pair) in enumerate(zip(example.windows, logits, strict=True)):
        shift = window.first
        length = window.length
        starts, ends = pair[:, window.offset : window.offset + length]
        eligible = np.flatnonzero(chosen[shift : shift + length] == number)
        firsts = eligible[np.argsort(-starts[eligible], kind="stable")[: config.n_best_size]]
        lasts = firsts[:, None] + np.arange(min(config.max_answer_length, length))
        scores = np.where(lasts < length, starts[firsts, None] + ends[lasts % max(length, 1)], -np.inf)
        for index in np.argsort(-scores, axis=None, kind="stable")[: 2 * config.n_best_size]:
            first = firsts[index // lasts.shape[1]]
            last = lasts.flat[index]
            if last < length:
                spans.append((float(starts[first]), float(ends[last]), shift + first, shift + last))
    by_text: dict[str, AnswerSpan] = {}
    for start_logit, end_logit, first, last in sorted(spans, key=lambda span: -span[0] - span[1]):
        start, end = char_span(example.question.context, example.passage, first, last)
        text = example.question.context[start:end]
        if text and len(by_text) < config.n_best_size:
            by_text.setdefault(text, AnswerSpan(text, start, start_logit, end_logit))
    null = min((AnswerSpan("", -1, *map(float, pair[:, 0])) for pair in logits), key=lambda span: span.logit)
    candidates = list(by_text.values()) or [null]  # a passage of control characters has no tokens
    best = candidates[0]
    odds = null.logit - candidates[0].logit
    if config.null_score_diff_threshold is not None and by_text:
        candidates = sorted([*candidates, null], key=lambda span: -span.logit)
        best = null if odds > config.null_score_diff_threshold else best
    score = np.exp(best.logit - special.logsumexp([span.logit for span in candidates]))
    return AnswerPrediction(example.question.id, best.text, best.start, float(score), odds, candidates)
