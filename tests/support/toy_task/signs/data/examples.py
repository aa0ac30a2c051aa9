from collections.abc import Iterator, Mapping

import numpy as np

from regraft.data.packed import PackedExamples, Prepare
from regraft.data.rows import Row
from regraft.records.manifest import Manifest
from regraft.storage import fingerprints

from ..objective import LABELS
from ..settings import SignSettings
from .sources import lines_in


class SignExamples(PackedExamples[SignSettings]):
    noun = "number"

    def rows_of(self, source: int) -> Iterator[tuple[Row, str]]:
        (file,) = (file for file in self.listing.files if file.source == source)
        for number, label in map(str.split, lines_in(self.listing.sources[source].location)):
            yield Row("", number, label, split=file.split), number

    def preparer(self) -> Prepare:
        return _prepare

    @staticmethod
    def record(row: Row, part: bytes, label_ids: Mapping[str, int]) -> bytes:
        return b"%s %s" % (part, row.label.encode())


def _prepare(rows: list[Row], numbers: list[str], counts: object) -> Iterator[tuple[Row, list[bytes]]]:
    for row, number in zip(rows, numbers, strict=True):
        yield row.but(digest=fingerprints.of_values(number)), [number.encode()]


def read_split(records: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    pairs = [record.decode().split() for record in Manifest.read(records).records(records, split)]
    numbers = np.array([number for number, _ in pairs], np.float32)
    return numbers, np.array([LABELS.index(label) for _, label in pairs], np.int32)
