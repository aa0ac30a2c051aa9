"""Cuts a passage into overlapping windows that each fit the network, after a prefix such as a question."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.backbones.text.tokenizer import Template
from regraft.tokens.padding import pad

# Windows overlap by at least this much whatever the stride, or a span across an edge would be in none.
MIN_OVERLAP = 30


@dataclass(frozen=True)
class Window:
    """Holds one input of the network: the prefix with a part of the text.

    Attributes:
        ids: The token ids, unpadded.
        offset: Where the text's part begins in `ids`.
        first: The index in the whole text of the part's first token.
        start: A target span's first token in `ids`; 0, the opening token, unless the whole span is there.
        end: Its last token, likewise.
    """

    ids: np.ndarray
    offset: int
    first: int
    start: int = 0
    end: int = 0

    @property
    def length(self) -> int:
        return len(self.ids) - self.offset - 1


def cut(prefix: np.ndarray, ids: np.ndarray, template: Template, length: int, stride: int) -> list[Window]:
    """Returns a text's windows of at most `length` tokens. `stride` is the longest step between two."""
    room = length - len(prefix) - 1
    step = min(stride, room - min(MIN_OVERLAP, room // 2))
    windows = []
    for first in range(0, max(len(ids) - room, 0) + step, step):
        whole = np.concatenate([prefix, ids[first : first + room], [template.closing]], dtype=np.int32)
        windows.append(Window(whole, len(prefix), first))
    return windows


def best_windows(windows: Sequence[Window]) -> np.ndarray:
    """Finds, for each of a text's tokens, the window in which it has the most text on both sides."""
    tokens = windows[-1].first + windows[-1].length
    best = np.zeros(tokens, int)
    best_context = np.full(tokens, -1.0)
    for number, window in enumerate(windows):
        positions = np.arange(window.length)
        part = slice(window.first, window.first + window.length)
        context = np.minimum(positions, positions[::-1]) + 0.01 * window.length
        best[part] = np.where(context > best_context[part], number, best[part])
        best_context[part] = np.maximum(context, best_context[part])
    return best


def pad_batch(
    windows: Sequence[Window], template: Template, multiple: int, limit: int
) -> dict[str, np.ndarray]:
    """Makes the encoder's inputs, in which the text is the second segment."""
    ids, mask = pad([window.ids for window in windows], template.pad, multiple, limit)
    in_text = np.arange(mask.shape[1]) >= np.array([window.offset for window in windows])[:, None]
    segments = mask * in_text * template.second_segment
    return {"input_ids": ids, "input_mask": mask, "segment_ids": segments.astype(np.int32)}
