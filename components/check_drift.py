from kfp.dsl import Dataset, Input

from regraft.components._step import step


@step
def check_drift(predictions: Input[Dataset], fail_on_drift: bool = True, max_rejected: float = 0.01) -> None:
    """Fails, with the reasons, if a batch may have drifted or lost too many rows. Give it no retries.

    Args:
        predictions: The output of `batch_predict`.
        fail_on_drift: Fail unless the verdict is that no drift was found.
        max_rejected: Share of rows that may be rejected. One is always allowed.
    """
    inputs = dict(locals())
    from regraft.steps import check_drift

    check_drift.run(**inputs)
