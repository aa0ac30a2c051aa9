from kfp.dsl import Dataset, Input, Metrics, Output

from regraft.components._step import step


@step
def count_records(
    records: Input[Dataset],
    counts: Output[Metrics],
    code: str = "",
    target_precision: float = 0.0,
    mode: str = "fine-tune",
    class_precision: str = "",
) -> int:
    """Verifies every shard's checksums and count against the manifest.

    Args:
        records: The output of `preprocess`.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        target_precision: Fails if the records are too few to show this precision.
        mode: With "scratch", only the validation split can show it.
        class_precision: Likewise for the classes that have a target of their own, like fraud=0.99.

    Returns:
        counts: The number of records in each split.
        Output: The number of training records.
    """
    inputs = dict(locals())
    from regraft.steps import count_records

    return count_records.run(**inputs)
