"""--max-size-mb, through a whole run."""

import json

import pytest
import safetensors.numpy
from starlette.testclient import TestClient
from support.release_files import read_json
from support.tiny_texts import write_encoder, write_texts

import regraft
from regraft.checkpoints import shorten
from regraft.checkpoints.strip import strip_head
from regraft.classification.heads.room import HeadRoom
from regraft.inference.server import application
from regraft.tasks.settings import TaskSettings


def test_a_shortened_backbone_has_only_the_first_blocks_and_is_a_model_to_start_from(backbones, tmp_path):
    whole = safetensors.numpy.load_file(f"{backbones['dinov2']}/model.safetensors")
    assert (shorten.blocks_in(backbones["dinov2"], 0.01), shorten.blocks_in(backbones["dinov2"], 1)) == (1, 0)
    shorten.write(backbones["dinov2"], 1, str(tmp_path / "short"))
    kept = safetensors.numpy.load_file(tmp_path / "short/model.safetensors")
    assert (
        kept.keys()
        == {name for name in whole if ".layer." not in name or ".layer.0." in name}
        != whole.keys()
    )
    assert strip_head(str(tmp_path / "short"), str(tmp_path / "again")).short_name().startswith("1 block of ")


@pytest.mark.parametrize("beside", [0.3e6, 4e6, 8e6, 20e6, 60e6])
def test_a_head_and_its_ngrams_keep_to_their_room(beside):
    room = HeadRoom(beside=beside, alone=beside + 20e6)
    rows = room.most_ngrams(77)
    ngrams = (2 if rows < 2**16 else 4) * 2_097_143 + rows * (77 + 8)
    kernel = room.most_centres(384, 77, with_ngrams=True) * (384 + 4 * 77)
    assert room.blends == (beside > 6e6)
    assert (ngrams + kernel <= beside) if room.blends else (kernel <= beside < ngrams <= room.alone)


@pytest.mark.slow
def test_a_run_leaves_an_export_within_the_limit_that_the_server_takes(tmp_path):
    encoder = write_encoder(tmp_path / "bert")
    limit = 0.9 * (encoder / "model.safetensors").stat().st_size / 1e6
    data = write_texts(tmp_path / "a.csv", 150)
    flags = {"model": encoder, "mode": "features", "split": "60/20/20", "registry": tmp_path / "models"}
    with pytest.raises(
        regraft.RegraftError, match=r"No model keeps to --max-size-mb 0\.001\. The nearest is bert"
    ):
        regraft.run(data, out=tmp_path / "out", max_size_mb=0.001, quiet=True, **flags)
    result = regraft.run(data, out=tmp_path / "out", max_size_mb=limit, quiet=True, **flags)
    exported = tmp_path / "models/versions/1/model/onnx"
    assert (exported / "model.onnx").stat().st_size / 1e6 == result.metrics["onnx"]["size_mb"] <= limit
    assert read_json(exported / "export.json")["quantize"] == result.metrics["onnx"]["quantize"] == "int8"
    assert result.metrics["onnx"]["score"] == pytest.approx(result.metrics["accuracy"], abs=0.02)
    with TestClient(application(str(exported), TaskSettings(), 2**20)) as client:
        answer = client.post("/predict", content=json.dumps({"instances": ["a red hat"]})).json()
    assert (
        answer["predictions"][0]["label"]
        == regraft.load(tmp_path / "models/versions/1/model").predict("a red hat")[0].label
    )
