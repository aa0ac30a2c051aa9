"""The Beam transforms that write images as shards of records."""

import uuid
from typing import Any, Literal

from regraft import progress, storage
from regraft.data.beam import beam, count
from regraft.data.rows import Row
from regraft.data.shuffle import MAX_BUCKETS, Gather, Spread
from regraft.data.transforms import ShardPlan, SortRows, save_plans
from regraft.errors import RegraftError
from regraft.parallel import ordered_map, ordered_map_by_size
from regraft.records.tfrecord import write_records
from regraft.settings import RecordOptions
from regraft.tasks.images.data import records
from regraft.tasks.images.data.scan import image_of


class WriteShards(beam.PTransform):
    """Writes rows that have splits as TFRecords. Yields each shard's path and its number of records.

    Args:
        out: The folder to write in.
        scratch: A folder that the workers share.
        seed: Salts the order of the records, as --split-seed does.
        shards: As --shards. By default, there is one for each 100 MB.
        records_per_shard: As --records-per-shard.
        compression: "none" or "gzip".
        buckets: Into how many parts the rows are divided. A worker holds one part at a time.
    """

    def __init__(
        self,
        out: str,
        scratch: str,
        seed: int = 0,
        shards: int | None = None,
        records_per_shard: int | None = None,
        compression: Literal["none", "gzip"] = "none",
        buckets: int = MAX_BUCKETS,
    ) -> None:
        super().__init__()
        self._out = storage.resolve(out)
        self._buckets = buckets
        self._scratch = f"{storage.resolve(scratch)}/{uuid.uuid4().hex}"
        self._options = RecordOptions(
            split_seed=seed,
            shards=shards,
            records_per_shard=records_per_shard,
            compression=compression,
            keep_duplicates=True,
        )

    def expand(self, rows: Any) -> Any:
        buckets = (
            rows | "Check" >> beam.Map(_writable) | SortRows(self._scratch, self._options, self._buckets)
        )
        plans = buckets | Gather() | "Plan" >> beam.FlatMap(_numbered_plans, self._scratch, self._options)
        return plans | Spread() | WritePlannedShards(self._out)


def _writable(row: Row) -> Row:
    if row.problem or not (row.digest and row.split):
        raise RegraftError(
            f"{row.name} cannot be written: it {row.problem or 'has no hash or no split'}.\n"
            "WriteShards takes images that have passed through AssignSplits."
        )
    return row


def _numbered_plans(buckets: Any, scratch: str, options: RecordOptions) -> list[tuple[int, str]]:
    return list(enumerate(save_plans(buckets, scratch, options)))


class WritePlannedShards(beam.PTransform):
    """Takes the paths of plans, and writes their shards in a folder."""

    def __init__(self, out: str) -> None:
        super().__init__()
        self._out = out

    def expand(self, plans: Any) -> Any:
        return plans | "Write" >> beam.Map(_write_shard, self._out)


def _write_shard(path: str, out: str) -> tuple[str, int]:
    plan = ShardPlan.read(path)
    ids = plan.label_ids()

    def to_record(row: Row) -> bytes:
        record = records.encode(row, ids, image_of(row))
        progress.advance()
        return record

    if any(storage.is_remote(row.path) for row in plan.rows()):
        encoded = ordered_map(to_record, plan.rows(), storage.CONNECTIONS)
    else:
        encoded = ordered_map_by_size(to_record, plan.rows(), lambda row: row.size)
    write_records(shard := f"{out}/{plan.file}", encoded)
    count("records_written", plan.records)
    return shard, plan.records
