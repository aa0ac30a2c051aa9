from kfp.dsl import Dataset, Input

from regraft.components._step import step


@step
def check_changes(
    records: Input[Dataset],
    registry: str,
    base: str = "",
    settings: str = "",
    run: str = "",
    # From the settings, by `make components`:
    max_shrink: float = 0.2,
) -> bool:
    """Compares a run's inputs with the registry's last version. Turn caching off for this step.

    Args:
        records: The output of `preprocess`.
        registry: A folder, or vertex://MODEL.
        base: The output of `check_inputs`, which identifies the checkpoint.
        settings: The settings that can change the model, a line like epochs=3 for each.
        run: The id of this pipeline run.
        max_shrink: With --registry: the share of rows that may go missing.

    Returns:
        Output: Whether there is anything new to train on.
    """
    inputs = dict(locals())
    from regraft.steps import check_changes

    return check_changes.run(**inputs)
