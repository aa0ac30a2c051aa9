"""The records of images. The keys are Inception's, so that other tools can read them."""

from collections.abc import Mapping

from regraft.classification.records import RecordFormat
from regraft.data.rows import Row
from regraft.records.tf_example import Values
from regraft.tasks.images.decoding import StoredImage

FORMAT = RecordFormat(
    noun="image",
    data="image/encoded",
    name="image/filename",
    label="image/class/label",
    label_text="image/class/text",
    digest="image/key/sha256",
)


def encode(row: Row, ids: Mapping[str, int], image: StoredImage) -> bytes:
    """Returns a serialised tf.train.Example. `ids` has each label's index."""
    features: dict[str, Values] = {
        FORMAT.data: image.data,
        "image/format": image.format,
        "image/height": image.height,
        "image/width": image.width,
    }
    return FORMAT.encode(row, ids, features)
