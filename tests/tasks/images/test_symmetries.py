import numpy as np
import pytest

from regraft.tasks.images.network import symmetries

ALL = ["left to right", "top to bottom", "along the diagonal"]
RAMP = np.linspace(-1, 1, 8)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (np.ones((8, 8)), ALL),  # bright or dark
        (np.tile(RAMP[:, None], 8), ["left to right"]),  # lit from above or from below
        (np.tile(RAMP**2 - np.mean(RAMP**2), (8, 1)), ALL[:2]),  # a dark or a bright upright bar
        (RAMP + 3 * RAMP[:, None] + 3 * np.outer(RAMP, RAMP), []),
    ],
)
def test_only_mirrors_that_keep_the_label_are_harmless(pattern, expected):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], 160)
    pattern = pattern / np.linalg.norm(pattern)
    pixels = (1.5 * signs[:, None, None] * pattern + rng.normal(size=(160, 8, 8)))[..., None]

    def losses_of(images):
        return np.logaddexp(0, -3 * signs * (images[..., 0] * pattern).sum(axis=(1, 2)))

    assert symmetries.harmless(pixels, losses_of) == expected


@pytest.mark.parametrize(("names", "views"), [([], 1), (ALL[:1], 2), (ALL[:2], 4), (ALL, 8)])
def test_the_mirrors_combine_into_every_turn(names, views):
    image = np.arange(12).reshape(2, 2, 3)
    rng = np.random.default_rng(0)
    seen = [symmetries.some_of(names, image, rng) for _ in range(100)]
    assert len({view.tobytes() for view in seen}) == views
    assert all((np.diff(view) == 1).all() for view in seen)  # each pixel keeps its colours
