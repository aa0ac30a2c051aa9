"""Runs token sequences through an exported encoder."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from regraft.backbones.text.tokenizer import SAVED, Tokenizer
from regraft.backbones.text.tokenizer_files import SavedTokenizer
from regraft.checkpoints import locate
from regraft.errors import DamagedError
from regraft.tokens.padding import pad

_MOST_TOKENS = 2048
# One more pass through the network costs about as much as so many tokens of padding.
_MOST_PADDING = 24


def read_tokenizer(folder: str) -> Tokenizer:
    """Opens an export's, with the steps by which it tidies a text and adds any prompt."""
    if not (saved := locate.read_json(folder, SAVED)):
        raise DamagedError(f"The export has no {SAVED}. Copy the whole folder again.")
    return SavedTokenizer(folder, saved, "the export", None, None, with_steps=True)


def run_each(
    run: Callable[[dict], dict], sequences: Sequence[np.ndarray], pad_id: int
) -> list[dict[str, np.ndarray]]:
    """Returns each sequence's row of every output. Those with a value for each token may end in padding."""
    rows = dict[int, dict[str, np.ndarray]]()
    for chosen in _of_like_length(list(map(len, sequences))):
        ids, mask = pad([sequences[n] for n in chosen], pad_id, 1, len(sequences[chosen[0]]))
        outputs = run({"input_ids": ids.astype(np.int64), "attention_mask": mask.astype(np.int64)})
        rows |= {n: {name: array[row] for name, array in outputs.items()} for row, n in enumerate(chosen)}
    return [rows[n] for n in range(len(sequences))]


def _of_like_length(lengths: list[int]) -> Iterator[list[int]]:
    """Yields batches of positions, each with its longest first."""
    batch = list[int]()
    tokens = 0
    for position in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        tokens += lengths[position]
        padded = lengths[batch[0]] * (len(batch) + 1) if batch else 0
        if padded > min(tokens + _MOST_PADDING, _MOST_TOKENS):
            yield batch
            batch = []
            tokens = lengths[position]
        batch.append(position)
    if batch:
        yield batch
