import numpy as np

from regraft.data.preprocess import PackedExamples
from regraft.data.rows import Row
from regraft.records.manifest import Manifest
from regraft.storage import fingerprints

from ..objective import LABELS
from .sources import lines_in


class SignExamples(PackedExamples):
    noun = "number"

    def rows_of(self, source):
        (file,) = (file for file in self.listing.files if file.source == source)
        for number, label in map(str.split, lines_in(self.listing.sources[source].location)):
            yield (
                Row("", number, label, split=file.split, digest=fingerprints.of_values(number)),
                number.encode(),
            )

    def record(self, row, value, label_ids):
        return b"%s %s" % (value, row.label.encode())


def read_split(records, split):
    pairs = [record.decode().split() for record in Manifest.read(records).records(records, split)]
    return np.float32([number for number, _ in pairs]), np.int32([LABELS.index(label) for _, label in pairs])
