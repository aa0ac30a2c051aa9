"""Regraft's preprocessing and feature extraction as Beam transforms, for a pipeline of your own.

Their elements are `Row`s, which refer to images and do not hold them. Some take `scratch`, a folder that
all workers share. Rows may refer to files in it, so remove it only once the pipeline has ended.
"""

import functools
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from regraft import storage
from regraft.classification.records import Record
from regraft.data.beam import beam
from regraft.data.rows import Row
from regraft.data.transforms import AssignSplits, FindDuplicates
from regraft.errors import RegraftError
from regraft.parallel import ordered_map
from regraft.settings import CheckpointOptions
from regraft.tasks.images.data.scan import DecodeImages, ReadListedImages, image_of
from regraft.tasks.images.data.sources import list_images
from regraft.tasks.images.data.writing import WriteShards
from regraft.tasks.images.settings import DEFAULT_MODEL, ImageSettings

__all__ = [
    "AssignSplits",
    "DecodeImages",
    "EmbedImages",
    "FindDuplicates",
    "ReadImages",
    "Row",
    "WriteShards",
]

_BATCH_ROWS = 128
# The number of images is not known beforehand, so the network is compiled as for many.
_MANY_IMAGES = 10_000


def _own_folder(scratch: str) -> str:
    return f"{storage.resolve(scratch)}/{uuid.uuid4().hex}"


class ReadImages(ReadListedImages):
    """Reads and decodes any data that `regraft run` takes. Gives `.images` and `.rejected`.

    Args:
        data: A folder, archive, list or set of shards.
        scratch: A folder that the workers share. If it is in a bucket, local images are copied there.
        validation_data: Held-out data, in any form of `data`.
        test_data: The same.
        **options: How to read them, by the names of the settings, like label_column.
    """

    def __init__(
        self, data: str, scratch: str, validation_data: str = "", test_data: str = "", **options: Any
    ) -> None:
        listing = list_images(data, validation_data, test_data, ImageSettings(**options))
        folder = _own_folder(scratch)
        super().__init__(listing, folder, upload=storage.is_bucket(folder))


class EmbedImages(beam.PTransform):
    """Pairs each decoded row with its features from a frozen backbone, as a float32 array.

    Args:
        scratch: A folder that the workers share. The backbone is stored there.
        model: Anything that --model takes.
        image_size: The side of the network's input. By default, the checkpoint's own.
        **options: How to strip the checkpoint, by the names of the settings, like input_scaling.
    """

    def __init__(
        self, scratch: str, model: str = DEFAULT_MODEL, image_size: int | None = None, **options: Any
    ) -> None:
        from regraft.backbones.vision import identify
        from regraft.checkpoints.strip import strip_head
        from regraft.classification.embedding import EmbedBatches
        from regraft.tasks.images.network.embedder import frozen_embedder

        super().__init__()
        with tempfile.TemporaryDirectory() as local:
            strip_head(model, local, CheckpointOptions(**options), check_config=identify.check_config)
            architecture = identify.of_backbone(local).at_size(image_size)
            storage.copy_folder(local, backbone := _own_folder(scratch))
        self._embed = EmbedBatches(functools.partial(frozen_embedder, architecture), backbone, _MANY_IMAGES)

    def expand(self, rows: Any) -> Any:
        batches = rows | beam.BatchElements(_BATCH_ROWS, _BATCH_ROWS) | "Read" >> beam.Map(_with_images)
        return batches | self._embed | "Pair" >> beam.FlatMap(_pairs)


def _with_images(rows: list[Row]) -> Any:
    def read(row: Row) -> Record:
        if row.problem or not row.digest:
            raise RegraftError(
                f"{row.name} is not among the images of ReadImages or DecodeImages. Pass those."
            )
        return Record(row.name, (), image_of(row).data, row.digest)

    return rows, list(
        ordered_map(read, rows, storage.CONNECTIONS if storage.is_remote(rows[0].path) else None)
    )


def _pairs(batch: Any) -> Iterator[tuple[Row, Any]]:
    return zip(batch.key, batch.vectors, strict=True)
