"""Turns documents into what a tagger learns from: windows, with a tag for each token."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from regraft.parallel import batched
from regraft.tasks.entities.data import repairs
from regraft.tasks.entities.data.documents import Document
from regraft.tasks.entities.tagger import Tagger
from regraft.tasks.entities.words import Word, words_of
from regraft.tokens.windows import Window

# The tag of special tokens and of padding.
IGNORED = -1
_TOKENIZED_AT_ONCE = 1000
# The spaces that splitting a text into words adds around its punctuation.
_ADDED_SPACE = re.compile(
    r"(?<=\S) (?=[.,;:!?%)\]](?!\w)|'s\b|n't\b|[-/] \w)|(?<=[(\[]) (?=\S)|(?<=\S [-/]) (?=\w)"
)
_RESPACED_SHARE = 3


def token_tags(document: Document, words: Sequence[Word], count: int, labels: Sequence[str]) -> np.ndarray:
    """Returns the number of each of `count` tokens' tags, in the order of `tags.iob2`."""
    numbers = np.zeros(count, np.int32)
    spans, _ = repairs.targets(document.text, (span for span in document.spans if span.label in labels))
    for span in spans:
        first = bisect.bisect_right(words, span.start, key=lambda word: word.end)
        last = bisect.bisect_left(words, span.end, key=lambda word: word.start) - 1
        if first <= last:
            begin = 1 + 2 * labels.index(span.label)
            numbers[words[first].first : words[last].last + 1] = begin + 1
            numbers[words[first].first] = begin
    return numbers


def tagged_windows(
    documents: Iterable[Document], tagger: Tagger, labels: Sequence[str]
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yields each window with the tags of its ids."""
    varied = (one if number % _RESPACED_SHARE else respaced(one) for number, one in enumerate(documents))
    for group in batched(varied, _TOKENIZED_AT_ONCE):
        encodings = tagger.tokenizer.encode([document.text for document in group])
        for document, tokens in zip(group, encodings, strict=True):
            numbers = token_tags(document, words_of(document.text, tokens), len(tokens.ids), labels)
            for window in tagger.windows_of(tokens.ids):
                own = numbers[window.first : window.first + window.length]
                yield window, np.pad(own, (window.offset, 1), constant_values=IGNORED)


def respaced(document: Document) -> Document:
    """Spaces punctuation as people write it. Data in words has "Paris ," and new texts do not."""
    gone = [found.start() for found in _ADDED_SPACE.finditer(document.text)]

    def moved(offset: int) -> int:
        return offset - bisect.bisect_left(gone, offset)

    spans = [span._replace(start=moved(span.start), end=moved(span.end)) for span in document.spans]
    return Document(document.name, _ADDED_SPACE.sub("", document.text), spans)
