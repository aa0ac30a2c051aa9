"""Tags whole texts in overlapping windows, for validation, scoring, prediction and exports alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regraft import progress
from regraft.backbones.text.tokenizer import Tokenizer
from regraft.parallel import batched_by_size
from regraft.tasks.entities.data.documents import encodable
from regraft.tasks.entities.decoding import TaggedText, Tagging, decode
from regraft.tasks.entities.words import Word, words_of
from regraft.tokens import windows
from regraft.tokens.padding import pad
from regraft.tokens.windows import Window

INPUTS = ("input_ids", "attention_mask")
# Windows are sorted by length within so many characters, or texts.
_SORTED_CHARACTERS = 1 << 17
_SORTED_TEXTS = 512
# Neighbouring windows share one in so many of their tokens.
_OVERLAP = 4

# Gives each window's logits, with a row for each of its ids, and its mean hidden state.
Run = Callable[[Sequence[Window]], Sequence[tuple[np.ndarray, np.ndarray]]]


class Tagged(NamedTuple):
    prediction: TaggedText
    words: list[Word]
    logits: np.ndarray  # of each token, from the window in which it has the most text on both sides
    features: np.ndarray


class Tagger:
    def __init__(self, tokenizer: Tokenizer, tagging: Tagging) -> None:
        self.tokenizer = tokenizer
        self.tagging = tagging
        room = tagging.max_seq_length - len(tokenizer.template.opening) - 1
        self.overlap = max(room // _OVERLAP, min(windows.MIN_OVERLAP, room // 2))
        self._stride = room - self.overlap

    def windows_of(self, ids: np.ndarray) -> list[Window]:
        template = self.tokenizer.template
        return windows.cut(
            np.array(template.opening), ids, template, self.tagging.max_seq_length, self._stride
        )

    def padded(self, batch: Sequence[Window], multiple: int = 1) -> dict[str, np.ndarray]:
        ids = [window.ids for window in batch]
        arrays = pad(ids, self.tokenizer.template.pad, multiple, self.tagging.max_seq_length)
        return dict(zip(INPUTS, arrays, strict=True))

    def tag(self, texts: Iterable[str], run: Run) -> Iterator[Tagged]:
        """Advances the progress meter. A text is decoded as a whole, so no edge cuts or doubles an entity."""
        for group in batched_by_size(texts, len, _SORTED_CHARACTERS, _SORTED_TEXTS):
            encodings = self.tokenizer.encode(list(map(encodable, group)))
            cut = [self.windows_of(tokens.ids) for tokens in encodings]
            outputs = iter(run([window for own in cut for window in own]))
            for text, tokens, own in zip(group, encodings, cut, strict=True):
                parts, features = zip(*(next(outputs) for _ in own), strict=True)
                logits = _stitched(own, parts)
                words = words_of(text, tokens)
                yield Tagged(
                    decode(text, words, logits, self.tagging), words, logits, np.mean(features, axis=0)
                )
            progress.advance(len(group))


def _stitched(cut: Sequence[Window], logits: Sequence[np.ndarray]) -> np.ndarray:
    best = windows.best_windows(cut)
    parts = []
    for number, (window, own) in enumerate(zip(cut, logits, strict=True)):
        is_best = best[window.first : window.first + window.length] == number
        parts.append(own[window.offset : window.offset + window.length][is_best])
    return np.concatenate(parts)
