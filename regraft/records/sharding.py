"""How many records go in each file."""

import math

from regraft.errors import RegraftError
from regraft.records.manifest import Shard
from regraft.settings import RecordOptions

_SHARD_BYTES = 100_000_000
_MAX_SHARDS = 99_999


def plan_shards(split: str, records: int, total_bytes: int, options: RecordOptions) -> list[Shard]:
    """Returns the name and size of each shard of a split. Unless set, shards hold about 100 MB."""
    if not records:
        return []
    if size := options.records_per_shard:
        sizes = [min(size, records - start) for start in range(0, records, size)]
    else:
        count = options.shards or min(records, max(1, math.ceil(total_bytes / _SHARD_BYTES)))
        sizes = [records // count + (index < records % count) for index in range(count)]
    if len(sizes) > _MAX_SHARDS:
        raise RegraftError(
            f"The {split} split would need over {_MAX_SHARDS:,} shards. Raise --records-per-shard."
        )
    suffix = ".tfrecord.gz" if options.compression == "gzip" else ".tfrecord"
    ending = f"-of-{len(sizes):05}{suffix}"
    return [Shard(file=f"{split}-{index:05}{ending}", records=size) for index, size in enumerate(sizes)]
