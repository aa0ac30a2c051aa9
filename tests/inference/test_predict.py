"""regraft predict without --out, and Python's predict."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.pictures import COLOURS, encoded, speckled, write_classes, write_files
from support.release_files import command
from typer.testing import CliRunner

import regraft
from regraft import RegraftError
from regraft.cli import app
from regraft.tasks.images import decoding, in_memory

PIXELS = np.asarray(Image.open(io.BytesIO(speckled(0, COLOURS["green"]))))


@pytest.fixture(scope="module")
def model(colour_model):
    return regraft.load(colour_model)


@pytest.mark.slow
def test_bad_files_are_named_and_cost_no_other_row(colour_model, cli, tmp_path):
    write_files(write_classes(tmp_path / "in", {"blue": 1, "red": 2}), {"green/bad.png": b"junk"})
    done = cli("predict", colour_model, "gone.png", "in", cwd=tmp_path)
    assert done.returncode == 1
    rows = [line.split("\t")[:2] for line in done.stdout.splitlines()]
    assert rows == [["in/blue/000.png", "blue"], ["in/red/000.png", "red"], ["in/red/001.png", "red"]]
    assert "gone.png was not found" in done.stderr
    assert "in/green/bad.png: not an image" in done.stderr
    assert len(done.stderr.splitlines()) == 2


def test_top_k_adds_the_next_answers(colour_model, model, tmp_path):
    (path := tmp_path / "a.png").write_bytes(speckled(0, (200, 120, 30)))
    ranked = sorted(model.predict(path)[0].probabilities.items(), key=lambda pair: -pair[1])
    cells = command("predict", colour_model, path, "--top-k", 2).split()
    assert cells == [str(path), *(text for label, p in ranked[:2] for text in (label, f"{p:.3f}"))]
    row = json.loads(command("predict", colour_model, path, "--top-k", 9, "--json"))
    assert row["top"] == [{"label": label, "probability": pytest.approx(p)} for label, p in ranked]
    assert json.loads(command("predict", colour_model, path, "--json")).keys() == {
        "input",
        "label",
        "probability",
    }


def test_a_flag_that_needs_out_says_so(colour_model):
    result = CliRunner().invoke(app, ["predict", colour_model, "a.png", "--fail-on-drift"])
    assert result.exit_code == 2
    assert "--fail-on-drift has no use without --out" in result.output


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(PIXELS),
        Image.fromarray(PIXELS).convert("RGBA"),
        Image.fromarray(PIXELS).convert("RGBX"),
        Image.fromarray(PIXELS).convert("CMYK"),
        PIXELS,
        PIXELS[None],
        PIXELS.astype(np.int64),
        PIXELS.astype(np.float32),
        PIXELS / 255,
        PIXELS.astype(np.uint16) * 257,
        [PIXELS],
        bytearray(encoded(Image.fromarray(PIXELS))),
    ],
)
def test_an_image_in_memory_gets_its_files_prediction(model, image):
    assert model.predict(image) == model.predict(encoded(Image.fromarray(PIXELS)))


def test_an_array_of_paths_is_a_list_of_images(model, photos):
    paths = np.array([str(photos / "red/000.png"), str(photos / "blue/000.png")])
    assert [prediction.label for prediction in model.predict(paths)] == ["red", "blue"]


@pytest.mark.parametrize("name", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_an_opened_photo_is_turned_upright_as_its_file_is(name, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(PIXELS).convert(mode if name in ("JPEG", "TIFF") else "RGB")
    data = encoded(image, name, exif=exif)
    stored = decoding.normalise(in_memory.as_file(Image.open(io.BytesIO(data))))
    assert (stored.width, stored.height) == (32, 40)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS.transpose(2, 0, 1), r"Image 1: the array has the shape \(3, 32, 40\).*channels last"),
        (PIXELS / 127.5 - 1, "Image 1: the array's values run from -1 to"),
        (PIXELS * np.nan, "Image 1: the array's values run from nan"),
        (np.zeros((0, 4, 3)), "Image 1: the array has the shape"),
        ([PIXELS, None], "Image 2: it is of the type NoneType"),
        (7, "Image 1: it is of the type int"),
        ([b"junk"], "Image 1: not an image"),
    ],
)
def test_anything_else_is_refused_with_its_cause(model, image, message):
    with pytest.raises(RegraftError, match=message):
        model.predict(image)


@pytest.mark.slow
def test_loading_prints_no_cuda_error(colour_model):
    code = f"import regraft; print(regraft.load({colour_model!r}).labels)"
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.stdout == "['blue', 'green', 'red']\n"
    assert "CUDA" not in done.stderr
