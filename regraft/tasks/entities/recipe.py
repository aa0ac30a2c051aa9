"""The hyperparameters of fine-tuning an entity tagger."""

import math

from regraft.tasks.entities.settings import EntitySettings

# The default number of epochs is what trains on about so many tokens, within these bounds.
_TOKENS = 700_000
_GPU_TOKENS = 2_000_000
_MIN_EPOCHS = 3
_MAX_EPOCHS = 15
_BATCH_TOKENS = 512
_BATCH_SIZES = (2, 32)


def epochs_for(options: EntitySettings, tokens: float, gpu: bool) -> int:
    epochs = min(max(round((_GPU_TOKENS if gpu else _TOKENS) / max(tokens, 1)), _MIN_EPOCHS), _MAX_EPOCHS)
    return options.epochs or (math.ceil(epochs / 3) if options.preset == "fast" else epochs)


def batch_size_for(options: EntitySettings, tokens: int, windows: int) -> int:
    """A batch has about as many tokens whether its windows are sentences or parts of documents."""
    least, most = _BATCH_SIZES
    usual = min(max(2 ** round(math.log2(_BATCH_TOKENS * windows / tokens)), least), most)
    return min(options.batch_size or usual, windows)


def learning_rate_for(width: int, blocks: int) -> float:
    return 1e-4 if width <= 384 or blocks <= 6 else 5e-5 if width <= 768 else 2e-5
