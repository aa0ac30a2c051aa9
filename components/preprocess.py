from kfp.dsl import Dataset, Output

from regraft.components._step import step


@step
def preprocess(
    data: str,
    records: Output[Dataset],
    split: str = "80/10/10",
    split_seed: int = 0,
    records_per_shard: int = 0,
    shards: int = 0,
    compression: str = "none",
    max_rejected: float = 0.01,
    keep_duplicates: bool = False,
    for_training: bool = False,
    task: str = "images",
    code: str = "",
) -> None:
    """Writes a listing from check_inputs, or plain data, as sharded TFRecords with a manifest."""
    from regraft import inputs, progress
    from regraft.settings import PreprocessOptions
    from regraft.task import task_named

    with progress.step("preprocess"):
        options = PreprocessOptions.from_parameters(
            split=split,
            split_seed=split_seed,
            records_per_shard=records_per_shard,
            shards=shards,
            compression=compression,
            max_rejected=max_rejected,
            keep_duplicates=keep_duplicates,
        )
        listing = inputs.find_listing(data, task)
        task_named(listing.task).preprocess(listing, records.path, options, for_training)
