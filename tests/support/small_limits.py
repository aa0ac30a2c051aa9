"""Lowers the sizes at which data is spilled and sharded, so that a few rows take a large data set's path."""

from regraft import spool
from regraft.data import packed, shuffle, transforms
from regraft.storage import long_lists
from regraft.tasks.images.data import scan


def shrink(monkeypatch):
    for module, name, value in (
        (spool, "BLOCK_ITEMS", 4),
        (spool, "SORTED_AT_ONCE", 9),
        (long_lists, "MAX_ITEMS", 16),
        (shuffle, "ROWS_PER_BUCKET", 13),
        (shuffle, "MAX_BUCKETS", 7),
        (shuffle, "_ROWS_PER_SPILL", 17),
        (transforms, "_ROWS_PER_PIECE", 3),
        (packed, "_ROWS_PER_CHUNK", 11),
        (scan, "_ROWS_PER_CHUNK", 11),
        (scan, "_ROWS_PER_PIECE", 5),
    ):
        monkeypatch.setattr(module, name, value)
