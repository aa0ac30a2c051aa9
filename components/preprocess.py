from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def preprocess(
    records: Output[Dataset],
    data: str = "",
    dataset: Input[Dataset] = None,
    backbone: Input[Model] = None,
    for_training: bool = False,
    task: str = "",
    code: str = "",
    work: str = "",
    cross_validate: bool = False,
    search: str = "",
    # From the settings, by `make components`:
    allow: str = "",
    beam: str = "",
    compression: str = "none",
    doc_stride: int = 0,
    keep_duplicates: bool = False,
    max_query_length: int = 0,
    max_rejected: float = 0.01,
    max_seq_length: int = 0,
    max_tokens: int = 0,
    records_per_shard: int = 0,
    shards: int = 0,
    split: str = "auto",
    split_seed: int = 0,
    transformers_compatible: bool = False,
) -> None:
    """Writes labelled data as sharded TFRecords with a manifest.

    Args:
        data: The `listing` from `check_inputs`, or data that needs no setting to be read.
        dataset: An artifact that holds such data, in place of `data`.
        backbone: The output of `strip_head`. Questions and texts need it, for its vocabulary.
        for_training: Fail unless every split can be used for training and scoring.
        task: The task's name. Default: told from the data.
        search: If it names "model", texts that the vocabulary does not fit are no reason to stop.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        work: The pipeline's work folder. On Kubeflow, one in a bucket keeps the shards.
        cross_validate: If `split` is "auto" and the data is small, have `fit_classifier` cross-validate its
            head and fit it on every example. To fine-tune, give that step `for_fine_tuning`, and give
            `fine_tune` the `features` and the `backbone`.
        allow: Go on despite the doubt about the data that an error names, like masks.
        beam: Runs the steps that use Beam on "dataflow", on "dask ADDRESS", or by these Beam options.
        compression: Compression of the shards. One of: none, gzip.
        doc_stride: Tokens between windows. Default: 128.
        keep_duplicates: Keep identical files, all in one split.
        max_query_length: Longer questions are cut. Default: 64.
        max_rejected: Share of rows that may be rejected. One is always allowed.
        max_seq_length: Tokens in one window of a text or a passage. Default: the model's, or 384 for
            questions.
        max_tokens: Tokens that are read of a text, in windows. Default: 16,384, or the model's.
        records_per_shard: Records in every shard but the last.
        shards: Shards per split. Default: one per 100 MB.
        split: Train/validation/test percentages, or "none". "auto" is 80/10/10, and cross-validates small
            data.
        split_seed: Salts the split and the order of records.
        transformers_compatible: Choose only among the models that Transformers can run with the same answers.

    Returns:
        records: The shards, their manifest, and lists of the rows left out.
    """
    inputs = dict(locals())
    from regraft.steps import preprocess

    preprocess.run(**inputs)
