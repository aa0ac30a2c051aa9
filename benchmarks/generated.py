"""Writes the data and the network for large_data.py.

Usage: python benchmarks/generated.py FUNCTION ARGUMENT...
"""

import io
import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

_SIDE, _CLASSES = 8, 10


def _png(pixels: np.ndarray) -> bytes:
    """Is several times as fast as Pillow on so few pixels. Each row begins with its filter, 0."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(pixels.tobytes(), 0))
        + chunk(b"IEND", b"")
    )


def tiny_images(folder: str, count: str) -> None:
    """Writes noisy colours in folders of classes that overlap, and a list of them beside it."""
    rng = np.random.default_rng(0)
    colours, root = rng.uniform(60, 195, (_CLASSES, 3)), Path(folder)
    for label in range(_CLASSES):
        (root / f"class{label}").mkdir(parents=True)
    with open(f"{folder}.csv", "w") as listed:
        listed.write("image,label\n")
        for start in range(0, int(count), 10_000):
            labels = rng.integers(_CLASSES, size=min(10_000, int(count) - start))
            tints = colours[labels] + rng.normal(0, 15, (len(labels), 3))
            noise = rng.integers(-30, 30, (len(labels), _SIDE, _SIDE * 3))
            rows = np.pad((np.tile(tints, _SIDE)[:, None] + noise).clip(0, 255), ((0, 0), (0, 0), (1, 0)))
            for number, (label, pixels) in enumerate(zip(labels, rows.astype(np.uint8), strict=True), start):
                with open(f"{folder}/class{label}/{number}.png", "wb") as file:
                    file.write(_png(pixels))
                listed.write(f"{root.name}/class{label}/{number}.png,class{label}\n")


def one_block(folder: str) -> None:
    """Writes the default backbone cut to its first block: as wide, and quick enough to show the rest."""
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file, save_file

    source = Path(snapshot_download("facebook/dinov2-small", allow_patterns=["*.json", "*.safetensors"]))
    (out := Path(folder)).mkdir()
    tensors = load_file(source / "model.safetensors")
    kept = {name: value for name, value in tensors.items() if ".layer." not in name or ".layer.0." in name}
    save_file(kept, out / "model.safetensors")
    config = json.loads((source / "config.json").read_text()) | {"num_hidden_layers": 1}
    (out / "config.json").write_text(json.dumps(config))
    (out / "preprocessor_config.json").write_bytes((source / "preprocessor_config.json").read_bytes())


def _enlarged(photo: Path, size: tuple[int, int], rng: np.random.Generator) -> bytes:
    """Adds a sensor's noise, without which it would be far smaller and quicker than a camera's."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize(size, Image.Resampling.BICUBIC), np.int16)
    noisy = (pixels + rng.integers(-5, 6, (*pixels.shape[:2], 1), np.int16)).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def large_photos(photos: str, folder: str, count: str, width: str, copies: str = "1") -> None:
    """Writes enlarged photos. Copies differ in the bytes after the JPEG's end, which decoders ignore."""
    from regraft import storage

    paths, rng = sorted(Path(photos).glob("*/*.jpg")), np.random.default_rng(0)
    for path in paths[:: len(paths) // int(count)][: int(count)]:
        data = _enlarged(path, (int(width), int(width) * 3 // 4), rng)
        for copy in range(int(copies)):
            storage.write_bytes(f"{folder}/{path.parent.name}/{copy}-{path.name}", data + b"%d" % copy)


def upload(source: str, folder: str) -> None:
    from regraft import storage

    storage.copy_folder(source, folder)


def size(folder: str) -> None:
    from regraft import storage

    print(sum(entry.size for entry in storage.walk(folder)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
