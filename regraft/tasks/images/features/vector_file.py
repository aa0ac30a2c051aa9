"""More feature vectors than memory holds."""

import os
import tempfile
import weakref
from collections.abc import Iterable

import numpy as np


class UnitVectors:
    """Keeps vectors in a temporary file. Indexed like an array, it gives them centred and of unit length."""

    def __init__(self, vectors: Iterable[np.ndarray]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        count, total = 0, np.zeros(1)
        for vector in vectors:
            self._file.write(vector.astype(np.float32).tobytes())
            count, total = count + 1, total + vector
        self._file.flush()
        self._mean, self.shape = (total / count).astype(np.float32), (count, len(total))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        size = 4 * self.shape[1]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            data = os.pread(self._file.fileno(), size * (stop - start), size * start)
        else:
            data = b"".join(os.pread(self._file.fileno(), size, size * row) for row in rows.tolist())
        vectors = np.frombuffer(data, np.float32).reshape(-1, self.shape[1]) - self._mean
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
        return vectors
