"""Finds the mirror images that keep a label: all for a satellite's tiles, and none for letters."""

from collections.abc import Callable, Sequence

import numpy as np

MIRRORED = "left to right"
# Each takes one square image or a batch. Together they make every quarter turn.
_MIRRORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    MIRRORED: lambda pixels: np.flip(pixels, -2),
    "top to bottom": lambda pixels: np.flip(pixels, -3),
    "along the diagonal": lambda pixels: np.swapaxes(pixels, -3, -2),
}
# A view that is merely unusual raises the loss by less than this share.
_HARMLESS = 0.1


def harmless(pixels: np.ndarray, losses_of: Callable[[np.ndarray], np.ndarray]) -> list[str]:
    """Returns the mirrors that do not clearly raise a model's loss on some held-out images."""
    usual = (1 + _HARMLESS) * losses_of(pixels)
    rises = {name: losses_of(mirror(pixels)) - usual for name, mirror in _MIRRORS.items()}
    return [name for name, rise in rises.items() if rise.mean() <= 2 * rise.std() / len(rise) ** 0.5]


def some_of(names: Sequence[str], image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Applies each of the named mirrors half of the time."""
    for name in names:
        image = _MIRRORS[name](image) if rng.random() < 0.5 else image
    return image
