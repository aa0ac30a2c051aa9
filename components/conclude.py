from regraft.components._step import step


@step
def conclude(
    registry: str,
    run: str,
    results: str = "",
    # From the settings, by `make components`:
    fail_on_refusal: bool = False,
    mlflow: str = "",
) -> None:
    """Records a failed run as stopped, and copies out the verdict and results. Use it as an exit task.

    Args:
        registry: A folder, or vertex://MODEL.
        run: The id of this pipeline run.
        results: A folder to copy the verdict and the results to.
        fail_on_refusal: With --registry: once all is written, fail if the gate refused the model.
        mlflow: Record the run and its model at this MLflow tracking URI. With --registry, move the alias
            champion.
    """
    inputs = dict(locals())
    from regraft.steps import conclude

    conclude.run(**inputs)
