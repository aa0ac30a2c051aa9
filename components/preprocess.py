from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def preprocess(
    data: str,
    records: Output[Dataset],
    backbone: Input[Model] = None,
    split: str = "80/10/10",
    split_seed: int = 0,
    records_per_shard: int = 0,
    shards: int = 0,
    compression: str = "none",
    max_rejected: float = 0.01,
    keep_duplicates: bool = False,
    max_seq_length: int = 0,
    doc_stride: int = 0,
    max_query_length: int = 0,
    beam: str = "",
    for_training: bool = False,
    task: str = "",
    code: str = "",
) -> None:
    """Writes a listing from check_inputs, or plain data, as sharded TFRecords with a manifest.

    Questions need the `backbone`, for its vocabulary.
    """
    from regraft.settings import PreprocessOptions
    from regraft.steps._context import place, step
    from regraft.steps.preprocess import find_listing
    from regraft.tasks import task_named

    with step("preprocess"):
        options = PreprocessOptions.from_parameters(
            split=split,
            split_seed=split_seed,
            records_per_shard=records_per_shard,
            shards=shards,
            compression=compression,
            max_rejected=max_rejected,
            keep_duplicates=keep_duplicates,
            beam=beam,
            max_seq_length=max_seq_length,
            doc_stride=doc_stride,
            max_query_length=max_query_length,
        )
        listing = find_listing(data, task)
        task_named(listing.task).preprocess(
            listing, place(records), options, for_training, backbone=place(backbone)
        )
