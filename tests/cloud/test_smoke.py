"""A real run in your own cloud, which costs money: REGRAFT_SMOKE_CONFIG=settings.yaml make test-cloud"""

import os

import pytest

import regraft
from regraft.runners.demo import write_digits
from regraft.settings.file import read_settings_file


@pytest.mark.skipif(
    not os.environ.get("REGRAFT_SMOKE_CONFIG"), reason="set REGRAFT_SMOKE_CONFIG to a settings file"
)
def test_the_digits_are_learned_in_the_cloud(tmp_path):
    stored = read_settings_file(os.environ["REGRAFT_SMOKE_CONFIG"])
    write_digits(data := str(tmp_path / "digits"))
    demo = {"model": "timm/resnet18.a1_in1k", "image_size": 64, "epochs": 3, "augmentation": "crop"}
    result = regraft.run(
        regraft.Settings(**{"on": "vertex"} | stored | demo, data=data, out=tmp_path / "smoke")
    )
    assert result.metrics["accuracy"] > 0.9
    assert regraft.load(result.model).predict(f"{data}/7/0007.png")[0].label == "7"
