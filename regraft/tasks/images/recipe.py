"""Training defaults for each kind of model and device. docs/images.md gives the reasons."""

import math

from regraft.backbones.vision.base import Architecture
from regraft.errors import RegraftError
from regraft.tasks.images.settings import Augmentation, ImageSettings
from regraft.training.protocol import Recipe

# A small data set gets more epochs, up to this many, so that there are enough steps to learn from.
_MIN_STEPS = 300
_MAX_EPOCHS = 20
# With the time for it, a transformer then trains all its blocks on real crops. The clock cuts the epochs.
DEEPER = {"augmentation": "patches", "epochs": _MAX_EPOCHS}
# Of the rate for the top blocks alone.
_ALL_BLOCKS_RATE = 0.3


class ImageRecipe(Recipe):
    image_size: int
    trainable_blocks: int
    augmentation: Augmentation
    patch_share: float  # the most that the `tokens` augmentation keeps
    class_weights: bool


def check_options(options: ImageSettings, architecture: Architecture, from_scratch: bool) -> None:
    if options.augmentation in ("tokens", "patches") and not architecture.traits.caches_activations:
        raise RegraftError(
            f"--augmentation {options.augmentation} needs a transformer like ViT or DINOv2. Use crop-flip."
        )
    if options.trainable_blocks and from_scratch:
        raise RegraftError("From scratch, every block must be trained. Leave out --trainable-blocks.")
    if (options.trainable_blocks or 0) > architecture.blocks:
        raise RegraftError(f"This model has {architecture.blocks} blocks. Lower --trainable-blocks.")


def _batch_size(options: ImageSettings, examples: int, gpu: bool) -> int:
    usual = 64 if gpu else 16 if options.augmentation == "patches" else 32
    return min(options.batch_size or usual, max(examples, 1))


def epochs_for(options: ImageSettings, examples: int, from_scratch: bool, gpu: bool) -> int:
    if from_scratch:
        epochs = 60 if gpu else 20
    elif gpu:
        epochs = 20
    else:
        steps_per_epoch = max(1, math.ceil(examples / _batch_size(options, examples, gpu)))
        epochs = min(max(4, math.ceil(_MIN_STEPS / steps_per_epoch)), _MAX_EPOCHS)
    return options.epochs or (math.ceil(epochs / 3) if options.preset == "fast" else epochs)


def decide(
    options: ImageSettings, architecture: Architecture, examples: int, from_scratch: bool, gpu: bool
) -> ImageRecipe:
    """Fills in the settings that the user left out, for training on so many examples."""
    check_options(options, architecture, from_scratch)
    family = architecture.traits
    on_patches = options.augmentation == "patches"
    use_cache = family.caches_activations and not (gpu or on_patches)
    batch_size = _batch_size(options, examples, gpu)
    epochs = epochs_for(options, examples, from_scratch, gpu)
    cpu_rate = family.cpu_learning_rate * (_ALL_BLOCKS_RATE if on_patches else 1)
    tuning_rate = family.gpu_learning_rate if gpu else cpu_rate
    learning_rate = family.scratch_learning_rate if from_scratch else tuning_rate
    return ImageRecipe.from_options(
        options,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=0.05,
        # Scores swing while the rate is high, and most of fine-tuning's gain comes as it falls.
        patience=max(3, epochs // 2 if from_scratch else epochs),
        image_size=architecture.preprocessing.size,
        trainable_blocks=options.trainable_blocks
        or (architecture.default_top_blocks if use_cache else architecture.blocks),
        augmentation=options.augmentation
        or ("strong" if from_scratch else "tokens" if use_cache else "crop-flip"),
        patch_share=0.25 if options.preset == "fast" else 0.5,
        class_weights=options.class_weights,
    )
