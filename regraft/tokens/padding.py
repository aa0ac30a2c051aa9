"""Pads sequences of token ids to one length."""

from collections.abc import Sequence

import numpy as np


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def pad(
    sequences: Sequence[np.ndarray], pad_id: int, multiple: int, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns ids and their mask, as long as the longest sequence rounded up to `multiple`, or as `limit`."""
    lengths = np.array([len(ids) for ids in sequences])
    mask = np.arange(min(round_up(lengths.max(), multiple), limit)) < lengths[:, None]
    ids = np.full(mask.shape, pad_id, np.int32)
    ids[mask] = np.concatenate(sequences)
    return ids, mask.astype(np.int32)
