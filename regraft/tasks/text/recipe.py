"""The hyperparameters of fine-tuning a text classifier."""

import math

from regraft.backbones.text.config import EncoderConfig
from regraft.tasks.text.settings import TextSettings
from regraft.training.protocol import Recipe

# The default number of epochs is what gives about so many steps, within these bounds.
_STEPS = 2250
_MIN_EPOCHS = 2
_MIN_GPU_EPOCHS = 3
_MAX_EPOCHS = 10
_BATCH_SIZE = 32
_TOKEN_DROPOUT = 0.1


class TextRecipe(Recipe):
    trainable_blocks: int
    token_dropout: float  # the share of a text's tokens that each epoch leaves out
    class_weights: bool


def epochs_for(options: TextSettings, examples: int, gpu: bool, windows: float) -> int:
    """Long texts get fewer, as each takes so many `windows` on average."""
    epochs = round(_STEPS / math.ceil(examples / (options.batch_size or _BATCH_SIZE)))
    epochs = min(max(epochs, _MIN_GPU_EPOCHS if gpu else _MIN_EPOCHS), _MAX_EPOCHS)
    epochs = max(round(epochs / windows), min(epochs, _MIN_GPU_EPOCHS))
    return options.epochs or (math.ceil(epochs / 3) if options.preset == "fast" else epochs)


def decide(
    options: TextSettings, config: EncoderConfig, examples: int, gpu: bool, windows: float = 1
) -> TextRecipe:
    """Fills in the settings that the user left out. docs/text.md gives the reasons."""
    batch_size = min(options.batch_size or _BATCH_SIZE, examples)
    epochs = epochs_for(options, examples, gpu, windows)
    return TextRecipe.from_options(
        options,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=1e-4 if config.hidden_size <= 384 else 3e-5 if config.hidden_size <= 768 else 1.5e-5,
        weight_decay=0.01,
        patience=max(3, epochs // 2),
        trainable_blocks=options.trainable_blocks or config.num_hidden_layers,
        # It costs a little signal, which pays only where each text is seen several times.
        token_dropout=_TOKEN_DROPOUT if epochs > _MIN_EPOCHS else 0,
        class_weights=options.class_weights,
    )
