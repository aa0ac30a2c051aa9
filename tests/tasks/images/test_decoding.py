import importlib.resources
import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support.pictures import RED_HEIC, encoded, speckled

from regraft.backbones.vision.spec import Preprocessing
from regraft.tasks.images.decoding import UnreadableImageError, normalise
from regraft.tasks.images.network import graph_decoding
from regraft.tasks.images.network.augmentation import center_crop, random_resized_crop
from regraft.tasks.images.network.symmetries import MIRRORED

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
    assert random_resized_crop(data, SPEC, np.random.default_rng(0), [MIRRORED]).shape == (32, 32, 3)


@pytest.mark.parametrize("flip", [False, True])
def test_random_views_vary_and_are_mirrored_only_on_request(flip):
    data = encoded(Image.fromarray(np.arange(0, 256, 4, dtype=np.uint8)[None].repeat(64, 0)))
    views = [
        random_resized_crop(data, SPEC, np.random.default_rng(seed), [MIRRORED] * flip) for seed in range(12)
    ]
    assert len({view.tobytes() for view in views}) > 9
    assert any(view[0, 0, 0] > view[0, -1, 0] for view in views) == flip


def test_every_exif_orientation_of_a_real_scene_looks_the_same(real_data):
    files = sorted((real_data / "odd_images" / "exif").glob("*.jpg"))
    views = [center_crop(normalise(file.read_bytes()).data, SPEC).astype(int) for file in files]
    assert len(views) == 9
    assert max(np.abs(view - views[1]).mean() for view in views) < 8


@pytest.fixture(scope="module")
def served():
    """Returns what the SavedModel does before the network, for one file."""
    files = tf.TensorSpec((None,), tf.string)
    traced = tf.function(lambda batch: graph_decoding.views(batch, SPEC), [files], autograph=False)
    return lambda data: traced([data])[0].numpy()


SCENE = Image.open(importlib.resources.files("sklearn.datasets.images") / "china.jpg").resize((75, 50))
SEE_THROUGH = Image.merge("RGBA", [*SCENE.split(), Image.linear_gradient("L").resize(SCENE.size)])
XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'


def tiff(orientation, order=">", kind=3):
    """Returns EXIF whose second entry is the orientation, as a SHORT (3), a LONG (4) or an SLONG (9)."""
    entries = struct.pack(f"{order}HHI4sHHI", 0x010F, 2, 4, b"Cam", 0x0112, kind, 1)
    entries += struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    return (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)


def jpeg_with(exif, image=SCENE, **options):
    return encoded(image, "JPEG", exif=b"Exif\0\0" + exif, **options)


def png_with(kind, body, before=b"IDAT", image=SCENE):
    data = encoded(image)
    at = data.index(before) - 4
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
    return data[:at] + chunk + data[at:]


RAW_PROFILE = f"\nexif\n 44\n457869660000\n{tiff(6).hex()}\n".encode()
FOLLOWED = {
    **{f"JPEG turned {n}": jpeg_with(tiff(n)) for n in range(10)},
    "little-endian": jpeg_with(tiff(6, "<")),
    "a long integer": jpeg_with(tiff(6, "<", 4)),
    "broken EXIF": jpeg_with(b"junk" * 9, xmp=XMP.encode()),
    "EXIF cut short": jpeg_with(tiff(6)[:30]),
    "XMP": encoded(SCENE, "JPEG", xmp=XMP.encode()),
    "EXIF over XMP": jpeg_with(tiff(1), xmp=XMP.encode()),
    "EXIF in a comment": encoded(SCENE, "JPEG", comment=jpeg_with(tiff(6))),
    "stray bytes": jpeg_with(tiff(6)).replace(b"\xff\xe1", b"\0\xff\xff\xff\xe1", 1),
    "progressive grey": jpeg_with(tiff(3), SCENE.convert("L"), progressive=True),
    "a phone's size": jpeg_with(tiff(6), SCENE.resize((2800, 2100))),
    "PNG": encoded(SCENE),
    "PNG turned": png_with(b"eXIf", tiff(6)),
    "EXIF after the pixels": png_with(b"eXIf", tiff(5), b"IEND"),
    "ImageMagick's EXIF": png_with(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(RAW_PROFILE)),
    "PNG with XMP": png_with(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP.encode()),
    "packed XMP": png_with(b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(XMP.encode())),
    "alpha": encoded(SEE_THROUGH),
    "grey with alpha": encoded(SEE_THROUGH.convert("LA")),
    "a palette with alpha": encoded(SEE_THROUGH.quantize(16)),
    "a transparent colour": encoded(SCENE.point(lambda v: v & 128), transparency=(0, 0, 0)),
    "one bit": encoded(SCENE.convert("1")),
    "16 bits": encoded(Image.fromarray(np.asarray(SCENE.convert("L")).astype(np.uint16) * 257)),
    "an animation": encoded(SCENE, save_all=True, append_images=[SCENE.rotate(180)]),
    "a profile": encoded(SCENE, icc_profile=b"junk"),
    "a long strip": encoded(SCENE.resize((200_000, 2))),
    "a tall strip": encoded(SCENE.resize((1, 60_000)), "JPEG"),
}
REFUSED = {
    "neither a JPEG nor a PNG": [b"", RED_HEIC, *(encoded(SCENE, k) for k in ("WEBP", "GIF", "BMP", "TIFF"))],
    "a JPEG in CMYK": [encoded(SCENE.convert("CMYK"), "JPEG")],
    "a damaged": [encoded(SCENE)[:500], jpeg_with(tiff(6))[:40]],
    "orientation is in an unusual form": [jpeg_with(tiff(6, kind=9))],
    "transparent colour": [
        png_with(b"tRNS", bytes(6), b"IEND"),
        png_with(b"tRNS", bytes(2), image=SCENE.convert("I;16")),
    ],
    "over 120 megapixels": [
        encoded(SCENE).replace(struct.pack(">II", 75, 50), struct.pack(">II", 11_000, 11_000))
    ],
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_the_saved_model_takes_the_pixels_that_evaluation_does(served, case):
    assert np.abs(served(FOLLOWED[case]) - center_crop(normalise(FOLLOWED[case]).data, SPEC)).max() <= 2


@pytest.mark.parametrize("cause", REFUSED)
def test_the_saved_model_names_what_it_cannot_read_as_evaluation_does(served, cause):
    for data in REFUSED[cause]:
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=rf"image_bytes\[0\] cannot be read.*{cause}"
        ):
            served(data)


@pytest.mark.parametrize(
    "change",
    [{"crop": None, "interpolation": "bilinear"}, {"squeezed": True}, {"margin": "round", "crop": 0.9}],
)
def test_tensorflow_crops_as_each_kind_of_checkpoint_asks(change):
    spec = SPEC.model_copy(update=change)
    (found,) = graph_decoding.center_crops(tf.constant(np.asarray(SCENE)[None]), spec).numpy()
    assert np.abs(found - center_crop(encoded(SCENE), spec)).max() <= 1


@pytest.mark.slow
def test_the_saved_model_follows_evaluation_on_real_files_or_refuses_them(served, real_data):
    refused = set()
    for file in (real_data / "odd_images").glob("*/*"):
        try:
            found = served(data := file.read_bytes())
        except tf.errors.InvalidArgumentError:
            refused.add(file.name)
        else:
            assert np.abs(found - center_crop(normalise(data).data, SPEC)).max() <= 2, file
    keyed = {"tbbn0g04.png", "tbbn2c16.png", "tbgn2c16.png", "tbwn0g16.png"}
    assert {name for name in refused if name.endswith((".jpg", ".png"))} == {"pil_sample_cmyk.jpg", *keyed}
