"""Cuts a long text into overlapping windows that each fit the network, after a prefix such as a question."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.backbones.text.tokenizer import Template

# Windows overlap by at least this much whatever the stride, or an answer across an edge would be in none.
MIN_OVERLAP = 30


@dataclass(frozen=True)
class Window:
    """Holds one input of the network: a question with a part of its passage.

    Attributes:
        ids: The token ids, unpadded.
        offset: Where the passage's part begins in `ids`.
        first: The index in the whole passage of the part's first token.
        start: The answer's first token in `ids`; 0, the opening token, unless the whole answer is there.
        end: The answer's last token, likewise.
    """

    ids: np.ndarray
    offset: int
    first: int
    start: int = 0
    end: int = 0

    @property
    def length(self) -> int:
        return len(self.ids) - self.offset - 1


def _starts(tokens: int, room: int, stride: int) -> range:
    step = min(stride, room - min(MIN_OVERLAP, room // 2))
    return range(0, max(tokens - room, 0) + step, step)


def pad_batch(
    windows: Sequence[Window], template: Template, multiple: int, limit: int
) -> dict[str, np.ndarray]:
    """Makes the encoder's inputs, padded to the longest window rounded up to `multiple`, or to `limit`."""
    lengths = np.array([len(window.ids) for window in windows])
    positions = np.arange(min(-(-lengths.max() // multiple) * multiple, limit))
    mask = positions < lengths[:, None]
    ids = np.full(mask.shape, template.pad, np.int32)
    ids[mask] = np.concatenate([window.ids for window in windows])
    in_passage = mask & (positions >= np.array([window.offset for window in windows])[:, None])
    segments = in_passage * template.second_segment
    return {"input_ids": ids, "input_mask": mask.astype(np.int32), "segment_ids": segments.astype(np.int32)}
