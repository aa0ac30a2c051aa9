from kfp.dsl import Dataset, Input

from regraft.components._step import step


@step
def check_drift(predictions: Input[Dataset], fail_on_drift: bool = True) -> None:
    """Fails, with the reasons, if a batch has drifted. Give it no retries.

    Args:
        predictions: The output of `batch_predict`.
        fail_on_drift: False lets every batch pass.
    """
    inputs = dict(locals())
    from regraft.steps import check_drift

    check_drift.run(**inputs)
