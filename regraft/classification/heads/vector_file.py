"""More feature vectors than memory holds."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

_CHUNK_VALUES = 2**22
_MAX_VALUES_IN_MEMORY = 2**25


class VectorFile:
    """Keeps float32 vectors in a temporary file. Its rows are indexed like an array's.

    Args:
        vectors: Single vectors, or matrices of them.
    """

    def __init__(self, vectors: Iterable[np.ndarray]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        values = 0
        width = 1
        for part in vectors:
            self._file.write(part.astype(np.float32, copy=False).tobytes())
            values += part.size
            width = part.shape[-1]
        self._file.flush()
        self.shape = values // width, width

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        wanted = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        vectors = np.empty((len(wanted), self.shape[1]), np.float32)
        size = 4 * self.shape[1]
        if isinstance(wanted, range):
            os.preadv(self._file.fileno(), [vectors.data], size * wanted.start)
        else:
            for vector, row in zip(vectors, wanted, strict=True):
                os.preadv(self._file.fileno(), [vector.data], size * row)
        return vectors


class UnitVectors(VectorFile):
    """Gives its vectors centred, and of unit length."""

    def __init__(self, vectors: Iterable[np.ndarray]) -> None:
        super().__init__(vectors)
        read = super().__getitem__
        totals = [read(rows).sum(axis=0, dtype=np.float64) for rows in chunks(self)]
        self._mean = (np.sum(totals, axis=0) / len(self)).astype(np.float32)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        vectors = super().__getitem__(rows)
        vectors -= self._mean
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
        return vectors


Vectors = np.ndarray | VectorFile


def chunks(vectors: Vectors) -> Iterator[slice]:
    """Yields ranges of rows that each take little memory."""
    size = max(1, _CHUNK_VALUES // vectors.shape[1])
    return (slice(start, start + size) for start in range(0, len(vectors), size))


def collect(vectors: Iterable[np.ndarray]) -> Vectors:
    """Returns the vectors as an array if they are few, and otherwise in a file."""
    file = VectorFile(vectors)
    return file[:] if file.shape[0] * file.shape[1] <= _MAX_VALUES_IN_MEMORY else file
