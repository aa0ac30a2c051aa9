"""Finds the sketch that an image is a twin of, without comparing it with all.

It is an inverted file: sketches lie in cells by their layout, and an image is compared only with those in the
cells nearest to its own. So the work for each image grows with the square root of the sketches.
"""

import math
from typing import NamedTuple

import numpy as np

from regraft.tasks.images.data import sketches
from regraft.tasks.images.data.sketches import COARSE, FINE, MIRRORS, Sketches

_PROBES = 48
_LEAST_CELLS = 32
_CHECKED = 2
_AT_ONCE = 512
# A plain image, like a digit, agrees well with others by chance, so its twin must agree the better. Its
# plainness is the mean of two things: the share of its contrast that is coarse, and how well the best sketch
# of the cell of this rank agrees. A set of twins fills only a cell or two.
_CROWD_RANK = 5
_PLAINNESS = (0.35, 0.45, 0.48, 0.55)
_LEAST_AGREEMENT = (0.45, 0.78, 0.9, 0.961)
# Only a faint image may have a twin that agrees poorly.
_CLARITY = (0.25, 1)
_LEAST_FOR_CLARITY = (0.45, 0.87)
# Fewer sketches say little of how alike such images are.
_FEW_SKETCHES = 100
_CROWDING_OF_FEW = 0.55


class Matches(NamedTuple):
    """For each image that has a twin: its position, that of the sketch, and their agreement."""

    images: np.ndarray
    sketches: np.ndarray
    agreement: np.ndarray


def _flat(arrays: np.ndarray) -> np.ndarray:
    return arrays.reshape(len(arrays), -1)


class SketchIndex:
    def __init__(self, known: Sketches) -> None:
        self._known = known
        count = len(known.bits)
        cells = min(count, max(math.isqrt(count), _LEAST_CELLS))
        centres = sketches.layouts(known.layouts[np.linspace(0, count - 1, cells).astype(int)])
        side = centres.shape[1]
        # Each centre comes in every mirror image, and a sketch is stored as it looks most like its centre.
        self._centres = (centres[:, None] * MIRRORS[:, :side, :side]).reshape(cells * len(MIRRORS), -1)
        parts = np.array_split(known.layouts, math.ceil(count / _AT_ONCE))
        nearest = np.concatenate([(_flat(part) @ self._centres.T).argmax(axis=1) for part in parts])
        cell_of, self._mirrors = np.divmod(nearest, len(MIRRORS))
        self._cells = np.split(
            np.argsort(cell_of, kind="stable"), np.bincount(cell_of, minlength=cells).cumsum()[:-1]
        )
        self._signs = [
            _flat(self._stored(rows)[:, :COARSE, :COARSE].astype(np.int8)) if len(rows) else rows
            for rows in self._cells
        ]

    def _stored(self, rows: np.ndarray) -> np.ndarray:
        return self._known.signs(rows) * MIRRORS[self._mirrors[rows]]

    def search(self, miniatures: np.ndarray, own: np.ndarray, theirs: np.ndarray) -> Matches:
        """Finds a twin for each miniature, if it has one.

        `own` has a number for each of those, and `theirs` for each sketch. Two with one number are no match.
        """
        spectra = np.concatenate(
            [sketches.frequencies(sketches.pixels_of(miniatures[part])) for part in _parts(len(miniatures))]
        )
        scores, rows, mirrors = self._probe(spectra, own, theirs)
        ranked = np.argsort(-scores, axis=1, kind="stable")
        scores, rows, mirrors = (
            np.take_along_axis(array, ranked, axis=1) for array in (scores, rows, mirrors)
        )
        crowding = scores[:, min(_CROWD_RANK, scores.shape[1] - 1)]
        if len(theirs) < _FEW_SKETCHES:
            crowding = np.maximum(crowding, _CROWDING_OF_FEW)
        coarseness = abs(sketches.shares(spectra, FINE)[:, :COARSE, :COARSE]).sum(axis=(1, 2))
        plainness = (crowding + coarseness) / 2
        images, ranks = np.nonzero(scores[:, :_CHECKED] > 0)
        rows = rows[images, ranks]
        mirrors = mirrors[images, ranks]
        agreement = np.zeros(len(images))
        for part in _parts(len(images)):
            signs = self._stored(rows[part]) * MIRRORS[mirrors[part]]
            agreement[part] = sketches.agreement(sketches.pixels_of(miniatures[images[part]]), signs)
        least = np.maximum(
            np.interp(plainness, _PLAINNESS, _LEAST_AGREEMENT),
            np.interp(sketches.clarity(miniatures), _CLARITY, _LEAST_FOR_CLARITY),
        )
        are_twins = agreement >= least[images]
        return Matches(images[are_twins], rows[are_twins], agreement[are_twins])

    def _probe(self, spectra: np.ndarray, own: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns, for each image and each cell that it is near, the best sketch's score, row and mirror."""
        count = min(_PROBES, len(self._centres))
        layouts = _flat(sketches.layouts(spectra))
        nearness = (layouts[part] @ self._centres.T for part in _parts(len(layouts)))
        probed = np.concatenate(
            [np.argpartition(-near, count - 1, axis=1)[:, :count].copy() for near in nearness]
        )
        cells, mirrors = np.divmod(probed.ravel(), len(MIRRORS))
        coarse = _flat(sketches.shares(spectra, COARSE))
        flips = _flat(MIRRORS[:, :COARSE, :COARSE])
        scores = np.full(len(cells), -1, np.float32)
        best = np.zeros(len(cells), int)
        ends = np.bincount(cells, minlength=len(self._cells)).cumsum()[:-1]
        for rows, signs, slots in zip(
            self._cells, self._signs, np.split(np.argsort(cells), ends), strict=True
        ):
            for part in _parts(len(slots)) if len(rows) else ():
                images = slots[part] // count
                products = (coarse[images] * flips[mirrors[slots[part]]]) @ signs.T.astype(np.float32)
                products[own[images, None] == theirs[rows]] = -1
                nearest = products.argmax(axis=1)
                scores[slots[part]] = products[np.arange(len(images)), nearest]
                best[slots[part]] = rows[nearest]
        return tuple(array.reshape(-1, count) for array in (scores, best, mirrors))


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _AT_ONCE) for start in range(0, count, _AT_ONCE)]
