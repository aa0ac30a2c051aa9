"""The training defaults of images, by device and by family."""

import pytest

from regraft.backbones.vision.identify import of_backbone
from regraft.tasks.images import recipe
from regraft.tasks.settings import TaskSettings


def test_defaults_follow_the_device_and_yield_to_settings(backbones):
    architecture = of_backbone(backbones["dinov2"])

    def decided(gpu, **options):
        chosen = recipe.decide(TaskSettings(**options), architecture, 3000, from_scratch=False, gpu=gpu)
        return chosen.augmentation, chosen.trainable_blocks, chosen.epochs

    assert decided(gpu=False) == ("tokens", 1, 4)
    assert decided(gpu=True) == ("crop-flip", 3, 20)
    assert decided(gpu=True, preset="fast") == ("crop-flip", 3, 7)
    assert decided(gpu=False, preset="fast", epochs=9, augmentation="crop", trainable_blocks=2) == (
        "crop",
        2,
        9,
    )


@pytest.mark.parametrize(
    ("family", "cpu", "gpu", "from_scratch"), [("vit", 7e-5, 3e-5, 2e-4), ("resnet", 4e-4, 1e-4, 1e-3)]
)
def test_the_default_learning_rate_is_the_familys(backbones, family, cpu, gpu, from_scratch):
    def rate(**case):
        return recipe.decide(TaskSettings(), of_backbone(backbones[family]), 3000, **case).learning_rate

    assert rate(from_scratch=False, gpu=False) == cpu
    assert rate(from_scratch=False, gpu=True) == gpu
    assert rate(from_scratch=True, gpu=False) == from_scratch
