"""An image's sketch, which is a perceptual hash, and how well another image agrees with it.

A sketch describes only the middle of an image, which a slightly cropped copy still holds. It has the signs of
that part's lowest cosine frequencies, which hardly change with size, compression or colour. A mirror only
flips some of them. To be compared, the other image's miniature is searched for the part that agrees best.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regraft.tasks.images.decoding import MINIATURE_SIDE

# Frequencies along each side: of the signs; of those that a crop leaves much as they were; of the layout.
FINE = 16
COARSE = 8
_LAYOUT = 4
# In grey levels.
_CLEAR_SPREAD = 8
_MARGIN = 0.12
_TRIED_MARGINS = np.arange(0, 0.23, 0.015)
# Photos have less contrast in higher frequencies. This evens that out, and ignores the mean.
_WEIGHTS = np.hypot(*np.indices((FINE, FINE))).astype(np.float32)
_ODD = (-1) ** np.arange(FINE)
# What each way of mirroring does to the frequencies.
MIRRORS = np.array([np.outer(_ODD**down, _ODD**across) for down in (0, 1) for across in (0, 1)], np.float32)


def _cosines(start: float, end: float) -> np.ndarray:
    """Returns the matrix that takes a row of a miniature to the frequencies between two places in it."""
    points = (np.arange(256) + 0.5) / 256
    pixels = np.clip((start + points * (end - start)) * MINIATURE_SIDE - 0.5, 0, MINIATURE_SIDE - 1)
    interpolation = np.maximum(0, 1 - abs(pixels[:, None] - np.arange(MINIATURE_SIDE)))
    waves = np.cos(np.pi * np.arange(FINE)[:, None] * points) / len(points)
    waves[0] /= 2**0.5
    return (waves @ interpolation).astype(np.float32)


_MIDDLE = _cosines(_MARGIN, 1 - _MARGIN)
_PARTS = np.array([_cosines(start, 1 - end) for start in _TRIED_MARGINS for end in _TRIED_MARGINS])


class Sketches(NamedTuple):
    """Some sketches, as arrays with a row for each."""

    bits: np.ndarray  # the signs, packed
    layouts: np.ndarray  # the very lowest frequencies in bytes, by which an index sorts them

    def signs(self, rows: np.ndarray) -> np.ndarray:
        return np.unpackbits(self.bits[rows], axis=1).reshape(-1, FINE, FINE).astype(np.float32) * 2 - 1


class SketchList:
    """Gathers sketches in as little memory as they need."""

    def __init__(self) -> None:
        self._data = bytearray()

    def append(self, text: str) -> None:
        self._data += base64.b64decode(text)

    def arrays(self) -> Sketches:
        rows = np.frombuffer(self._data, np.uint8).reshape(-1, FINE**2 // 8 + _LAYOUT**2)
        bits, layouts = np.hsplit(rows, [FINE**2 // 8])
        return Sketches(bits, layouts.view(np.int8).reshape(-1, _LAYOUT, _LAYOUT))


def miniatures_of(squares: Sequence[bytes]) -> np.ndarray:
    """Returns a row of bytes for each `tiny_square`, in which faint detail counts beside a bright spot."""
    values = np.frombuffer(b"".join(squares), np.float32).reshape(len(squares), -1)
    values = values - np.median(values[:, ::7], axis=1, keepdims=True)
    spread = np.maximum(abs(values).mean(axis=1, keepdims=True), 0.01)
    values = np.arcsinh(values / spread)
    values /= np.maximum(abs(values).max(axis=1, keepdims=True), 1)
    return (128.5 + 127 * np.clip(spread / _CLEAR_SPREAD, 0.25, 1) * values).astype(np.uint8)


def clarity(miniatures: np.ndarray) -> np.ndarray:
    """Returns 1 for an ordinary image, and down to 0.25 for one so faint that saving it again changes it."""
    return abs(miniatures.astype(np.int16) - 128).max(axis=1) / 127


def pixels_of(miniatures: np.ndarray) -> np.ndarray:
    pixels = miniatures.reshape(-1, MINIATURE_SIDE, MINIATURE_SIDE).astype(np.float32)
    return pixels - pixels.mean(axis=(1, 2), keepdims=True)


def frequencies(pixels: np.ndarray, down: np.ndarray = _MIDDLE, across: np.ndarray = _MIDDLE) -> np.ndarray:
    return down @ pixels @ across.swapaxes(-1, -2) * _WEIGHTS


def shares(spectra: np.ndarray, side: int) -> np.ndarray:
    """Scales the lowest frequencies so that their product with their own signs is 1."""
    lowest = spectra[:, :side, :side]
    return lowest / np.maximum(abs(lowest).sum(axis=(1, 2), keepdims=True), 1e-6)


def layouts(spectra: np.ndarray) -> np.ndarray:
    """Returns the very lowest frequencies, at unit length."""
    lowest = spectra[:, :_LAYOUT, :_LAYOUT].astype(np.float32)
    return lowest / np.maximum(np.linalg.norm(lowest, axis=(1, 2), keepdims=True), 1e-6)


def sketch(miniatures: np.ndarray) -> list[str]:
    """Returns each miniature's sketch. One of a single colour has none."""
    spectra = frequencies(pixels_of(miniatures))
    # Rounded, so that a frequency which symmetry makes 0 has the same sign on every machine.
    bits = np.packbits(spectra.reshape(len(spectra), -1) > 1e-2, axis=1)
    coarse = (127 * layouts(spectra)).round().astype(np.int8).reshape(len(spectra), -1).view(np.uint8)
    has_detail = abs(spectra).max(axis=(1, 2)) > 1
    rows = np.hstack([bits, coarse])
    return [
        base64.b64encode(row).decode() if keep else "" for row, keep in zip(rows, has_detail, strict=True)
    ]


def agreement(pixels: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Returns how well some part of each miniature agrees with a sketch's signs, from -1 to 1."""
    down = np.broadcast_to(_MIDDLE, (len(pixels), FINE, MINIATURE_SIDE))
    # Each direction is searched in turn, first by the coarse frequencies, which need no good start.
    for side in (COARSE, FINE):
        wanted = (signs * _WEIGHTS)[:, :side, :side]
        parts = _PARTS[:, :side].reshape(len(_PARTS), -1).T
        rows = wanted.swapaxes(1, 2) @ (down[:, :side] @ pixels)
        across = _PARTS[(rows.reshape(len(pixels), -1) @ parts).argmax(axis=1)]
        columns = wanted @ (across[:, :side] @ pixels.swapaxes(1, 2))
        down = _PARTS[(columns.reshape(len(pixels), -1) @ parts).argmax(axis=1)]
    tried = frequencies(pixels), frequencies(pixels, down, across)
    return np.max([(shares(spectra, FINE) * signs).sum(axis=(1, 2)) for spectra in tried], axis=0)
