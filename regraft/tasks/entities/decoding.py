"""Turns the logits of a text's tokens into its entities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from regraft.storage.documents import Value
from regraft.tasks.entities.data import tags
from regraft.tasks.entities.data.documents import Span
from regraft.tasks.entities.words import Word


class Tagging(Value):
    """What a card says of the network, besides the encoder's own config.json.

    Attributes:
        tags: In the order of the logits.
        max_seq_length: The most tokens in a window.
        viterbi: Whether the words get their likeliest valid sequence of IOB2 tags, or each its likeliest tag.
    """

    tags: list[str]
    max_seq_length: int
    viterbi: bool


@dataclass(frozen=True)
class Entity:
    """`text` is `input[start:end]`, and `probability` the mean of those of its words' tags."""

    start: int
    end: int
    label: str
    text: str
    probability: float

    def span(self) -> Span:
        return Span(self.start, self.end, self.label)


@dataclass(frozen=True)
class TaggedText:
    """A prediction. `confidence` is the probability of the least certain word's tag, which may be O."""

    input: str
    entities: list[Entity]
    confidence: float
    unfamiliarity: float | None = None


def likeliest_valid(scores: np.ndarray) -> np.ndarray:
    """Returns the best path through the words' scores in which I follows only its own type's B or I.

    The tags are in the order of `tags.iob2`, so each I is even and comes just after its B.
    """
    path = scores.argmax(axis=1)
    before = np.r_[0, path[:-1]]
    if np.all((path % 2 == 1) | (path == 0) | (before == path) | (before == path - 1)):
        return path
    inside = np.arange(2, scores.shape[1], 2)
    best = np.r_[0, np.full(scores.shape[1] - 1, -np.inf)]
    sources = np.empty(scores.shape, np.int32)
    for source, own in zip(sources, scores, strict=True):
        source[:] = best.argmax()
        source[inside] = inside - (best[inside - 1] > best[inside])
        best = best[source] + own
    tag = best.argmax()
    for position in reversed(range(len(scores))):
        path[position] = tag
        tag = sources[position, tag]
    return path


def decode(text: str, words: Sequence[Word], logits: np.ndarray, tagging: Tagging) -> TaggedText:
    """`logits` has a row for each token. A word's tag is that of its first."""
    if not words:
        return TaggedText(text, [], 1.0)
    scores = special.log_softmax(logits[[word.first for word in words]].astype(float), axis=1)
    path = likeliest_valid(scores) if tagging.viterbi else scores.argmax(axis=1)
    probabilities = np.exp(scores[np.arange(len(path)), path])
    entities = []
    for first, stop, label, _ in tags.spans_of(tagging.tags[number] for number in path):
        start = words[first].start
        end = words[stop - 1].end
        entities.append(Entity(start, end, label, text[start:end], float(probabilities[first:stop].mean())))
    return TaggedText(text, entities, float(probabilities.min()))
