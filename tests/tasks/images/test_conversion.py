"""Converting deep and huge images: what is lost is reported, and memory stays low."""

import io
import resource
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image
from support.pictures import encoded, write_files

from regraft.tasks.images.decoding import decode, normalise, why_blank


def ramp(low, high, dtype, stray=None):
    values = np.linspace(low, high, 1024).astype(dtype).reshape(32, 32)
    if stray is not None:
        values[0, 0] = stray
    return encoded(Image.fromarray(values), "TIFF")


def deep_colour(low, high):
    """Returns a PNG with 16 bits for each of R, G and B, which Pillow cannot write."""
    rows = np.linspace(low, high, 8 * 8 * 3).astype(">u2").reshape(8, -1)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


FLATTENED = {
    "12 of 16 bits": ramp(0, 4000, "u2"),
    "narrow 16-bit": ramp(30_000, 31_500, "u2"),
    "narrow but for a hot pixel": ramp(30_000, 31_500, "u2", stray=65_535),
    "narrow 32-bit": ramp(1_000_000, 1_010_000, "i4"),
    "signed 32-bit": ramp(-30_000, 30_000, "i4"),
    "narrow float": ramp(0.5, 0.52, "f4"),
    "float just over 1": ramp(0, 3, "f4"),
    "float around 0": ramp(-1, 1, "f4"),
    "float with an infinity": ramp(0, 1, "f4", stray=np.inf),
    "narrow 16-bit colour": deep_colour(30_000, 31_500),
}
KEPT = {
    "16-bit": ramp(0, 65_535, "u2"),
    "14 of 16 bits": ramp(0, 16_383, "u2"),
    "one value": ramp(30_000, 30_000, "u2"),
    "one bright dot": ramp(0, 0, "u2", stray=65_535),
    "32-bit": ramp(0, 2**30, "i4"),
    "float to 1": ramp(-0.01, 1, "f4", stray=np.nan),
    "float to 255": ramp(0, 255, "f4"),
    "16-bit colour": deep_colour(0, 65_535),
    "narrow 8-bit": ramp(100, 105, "u1"),
}


@pytest.mark.parametrize("case", [*FLATTENED, *KEPT])
def test_only_an_image_that_conversion_flattens_counts_as_blank(case):
    reason = why_blank(decode((FLATTENED | KEPT)[case], draft=True))
    assert "loses most of its contrast" in reason if case in FLATTENED else not reason


def test_a_narrow_band_is_not_stretched():
    stored = Image.open(io.BytesIO(normalise(FLATTENED["narrow 16-bit"]).data))
    assert stored.getextrema() == ((117, 123),) * 3  # 30,000 / 257 and 31,500 / 257


@pytest.mark.parametrize("size", [(1100, 2001), pytest.param((4099, 4301), marks=pytest.mark.sweep)])
def test_converting_in_strips_gives_the_pixels_of_converting_the_whole(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 90, 4), np.uint8)).resize(size)
    stored = Image.open(io.BytesIO(normalise(encoded(image, "TIFF")).data))
    whole = Image.alpha_composite(Image.new("RGBA", size, "white"), image).convert("RGB")
    expected = whole.resize((1024, round(size[1] * 1024 / size[0])), reducing_gap=2.0)
    assert np.array_equal(stored, expected)


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    data = encoded(Image.new("RGBA", (10_900, 10_900), (0, 0, 0, 128)), compress_level=1)
    return write_files(tmp_path_factory.mktemp("huge"), {"a/1.png": data, "b/1.png": data + b"\0"})


@pytest.mark.sweep
def test_the_largest_transparent_images_fit_in_2_gb(cli, huge, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    done = cli("preprocess", huge, "--split", "none", "--out", tmp_path / "out", preexec_fn=cap)
    assert "2 rows = 2 written" in done.stderr
    assert done.returncode == 0


@pytest.mark.sweep
def test_an_image_that_does_not_fit_is_named_by_its_size(huge):
    code = (
        "import resource, sys; from regraft.tasks.images import decoding;"
        "resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20));"  # its pixels alone take 453 MB
        "decoding.decode(decoding.read_file(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-c", code, huge / "a/1.png"], capture_output=True, text=True)
    assert "RegraftError: There is not enough memory for an image of 10,900 x 10,900 pixels" in done.stderr
