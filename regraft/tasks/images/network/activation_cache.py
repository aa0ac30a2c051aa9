"""Caches the output of a transformer's frozen lower blocks, so that they run once for each image.

They are most of a forward pass, so this is what makes several epochs affordable on a CPU.
Results never depend on the cache: whatever is missing or damaged is computed again.
"""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from regraft import progress, storage
from regraft.parallel import ordered_map
from regraft.storage import fingerprints
from regraft.tasks.images.network.augmentation import center_crop
from regraft.tasks.images.network.classifier import Network
from regraft.tasks.images.network.forward import Forward

_MAX_CACHE_BYTES = 20 << 30
_FLOAT16_MAX = 65_504.0


class ActivationCache:
    def __init__(self, network: Network, top_blocks: int, work: str, images: int, xla: bool) -> None:
        """`images` is how many will pass through. Without `work`, nothing is cached."""
        architecture = network.architecture
        self._spec = architecture.preprocessing
        self._forward = Forward(network, lambda network, x: network.run_lower_blocks(x, top_blocks), xla)
        tokens, width = architecture.traits.token_shape(architecture)
        self._shape = network.pooled_rows(top_blocks) + tokens, width
        self._folder: Path | None = None
        if work:
            weights = fingerprints.of_weights(v for x in network.lower_layers(top_blocks) for v in x.weights)
            layout = architecture.model_dump(exclude={"kernel"})
            key = fingerprints.of_values(weights, layout, network.precision, fingerprints.of_code())
            self._open_cache(Path(work, "activations", key[:16]), images)

    def _open_cache(self, folder: Path, images: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Only the latest network's are kept, which bounds the work folder.
        for other in folder.parent.glob("[0-9a-f]" * 16):
            if other != folder:
                shutil.rmtree(other, ignore_errors=True)
        size = 2 * self._shape[0] * self._shape[1]
        used = size * sum(1 for _ in folder.iterdir())
        if used > 2 * images * size:  # mostly of images that have left the data
            for path in folder.iterdir():
                path.unlink()
        if images * size <= min(_MAX_CACHE_BYTES, (shutil.disk_usage(folder).free + used) // 2):
            self._folder = folder
        else:
            progress.note(
                f"No room for {images * size / 1e9:.0f} GB of activations: each epoch recomputes them"
            )

    def _path(self, image: bytes) -> Path | None:
        return self._folder and self._folder / f"{fingerprints.of_bytes(image)}.npy"

    def compute(self, images: Sequence[bytes], pixels: np.ndarray) -> np.ndarray:
        """Computes and caches the tokens of stored images from their centre crops. Returns float32."""
        tokens = self._forward(pixels)
        for path, row in zip(map(self._path, images), tokens, strict=True):
            if path:
                with contextlib.suppress(OSError), storage.open_write(str(path)) as file:
                    np.save(file, _to_float16(row))
        return tokens

    def __call__(self, images: Sequence[bytes]) -> np.ndarray:
        """Returns the images' tokens in float16, computing those that are not cached."""
        tokens = np.empty((len(images), *self._shape), np.float16)
        paths = enumerate(map(self._path, images))
        if missing := [index for index, path in paths if not (path and self._load_into(path, tokens[index]))]:
            wanted = [images[index] for index in missing]
            pixels = np.stack(list(ordered_map(lambda data: center_crop(data, self._spec), wanted)))
            tokens[missing] = _to_float16(self.compute(wanted, pixels))
        return tokens

    @staticmethod
    def _load_into(path: Path, into: np.ndarray) -> bool:
        try:
            into[...] = np.load(path).reshape(into.shape)
        except (OSError, ValueError, EOFError):
            return False
        return True


def _to_float16(tokens: np.ndarray) -> np.ndarray:
    return tokens.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
