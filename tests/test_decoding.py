import importlib.resources
import io
import struct
import zlib

import numpy as np
import pytest
from pictures import RED_HEIC, encoded, speckled
from PIL import Image

from regraft.backbones.vision.spec import Preprocessing
from regraft.tasks.images.data.transforms import center_crop, random_resized_crop
from regraft.tasks.images.decoding import UnreadableImageError, normalise

SPEC = Preprocessing(size=32, crop=0.8, interpolation="bicubic", mean=[0] * 3, std=[1] * 3)


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(normalise(data).data)).convert("RGB")).astype(int)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_an_ordinary_file_is_kept_byte_for_byte(kind):
    stored = normalise(data := speckled(0, kind=kind))
    assert stored.data == data
    assert stored.format == kind
    assert (stored.width, stored.height) == (40, 32)


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), *(("RGB", k) for k in ("WEBP", "HEIF", "BMP"))])
def test_red_stays_red(mode, kind):
    data = RED_HEIC if kind == "HEIF" else encoded(Image.new("RGB", (16, 16), "red").convert(mode), kind)
    assert normalise(data).format in ("JPEG", "PNG")
    assert np.abs(pixels(data) - (255, 0, 0)).max() < 6


def test_a_rotated_photo_comes_out_upright_and_untagged():
    image = Image.new("RGB", (32, 16), "blue")
    image.paste("red", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise: the left half goes to the top
    data = encoded(image, "JPEG", exif=exif)
    upright = pixels(data)
    assert upright.shape == (32, 16, 3)
    assert (upright[2, 8].argmax(), upright[-3, 8].argmax()) == (0, 2)
    assert not Image.open(io.BytesIO(normalise(data).data)).getexif()


def test_sixteen_bit_grey_keeps_its_levels():
    ramp = Image.fromarray((np.arange(256, dtype=np.uint16) * 257)[None].repeat(4, 0))
    assert pixels(encoded(ramp))[0, :, 0].tolist() == list(range(256))


def test_the_transparent_level_of_sixteen_bit_grey_is_white():
    image = Image.fromarray(np.array([[0, 257]], np.uint16))
    assert pixels(encoded(image, transparency=0))[0, :, 0].tolist() == [255, 1]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_dark_stroke_on_transparency_stays_visible(mode):
    image = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    image.putpixel((1, 1), (0, 0, 0, 255))
    result = pixels(encoded(image.convert(mode)))
    assert (result[0, 0].tolist(), result[1, 1].tolist()) == ([255] * 3, [0] * 3)


def test_a_huge_photo_is_scaled_down():
    stored = normalise(encoded(Image.new("RGB", (4000, 3000)), "JPEG"))
    assert (stored.width, stored.height) == (1365, 1024)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_reduced_by_its_decoder_to_much_the_same_picture_in_predict_too(orientation):
    photo = Image.open(importlib.resources.files("sklearn.datasets.images") / "china.jpg").resize(
        (3203, 2137)
    )
    (exif := Image.Exif())[0x0112] = orientation
    photo.save(buffer := io.BytesIO(), "JPEG", quality=95, exif=exif, comment="private")
    stored = normalise(buffer.getvalue(), validated=True)
    assert normalise(buffer.getvalue()) == stored
    expected = photo.resize((1535, 1024), Image.Resampling.BICUBIC).rotate(
        0 if orientation == 1 else -90, expand=True
    )
    result = Image.open(io.BytesIO(stored.data))
    assert np.abs(np.asarray(result, float) - np.asarray(expected)).mean() < 2
    assert not result.getexif()
    assert b"private" not in stored.data


def test_a_pixel_bomb_is_refused_from_its_header():
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + bytes([8, 2, 0, 0, 0])
    data = speckled(0)
    with pytest.raises(UnreadableImageError, match="120 megapixels"):
        normalise(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_the_centre_view_equals_a_resize_and_then_a_crop():
    data = speckled(1, size=(101, 50))
    expected = np.asarray(Image.open(io.BytesIO(data)).resize((80, 40), Image.Resampling.BICUBIC))[
        4:36, 24:56
    ]
    assert np.abs(center_crop(data, SPEC).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2)])
def test_any_shape_gives_a_square_view(size):
    data = speckled(0, size=size)
    assert center_crop(data, SPEC).shape == (32, 32, 3)
    assert random_resized_crop(data, SPEC, np.random.default_rng(0), flip=True).shape == (32, 32, 3)


@pytest.mark.parametrize("flip", [False, True])
def test_random_views_vary_and_are_mirrored_only_on_request(flip):
    data = encoded(Image.fromarray(np.arange(0, 256, 4, dtype=np.uint8)[None].repeat(64, 0)))
    views = [random_resized_crop(data, SPEC, np.random.default_rng(seed), flip) for seed in range(12)]
    assert len({view.tobytes() for view in views}) > 9
    assert any(view[0, 0, 0] > view[0, -1, 0] for view in views) == flip


def test_every_exif_orientation_of_a_real_scene_looks_the_same(real_data):
    files = sorted((real_data / "odd_images" / "exif").glob("*.jpg"))
    views = [center_crop(normalise(file.read_bytes()).data, SPEC).astype(int) for file in files]
    assert len(views) == 9
    assert max(np.abs(view - views[1]).mean() for view in views) < 8
