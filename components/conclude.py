from regraft.components._step import step


@step
def conclude(registry: str, run: str, results: str = "") -> None:
    """An exit task. Records a failed run as stopped, and copies the verdict and the results to `results`."""
    from regraft import progress

    with progress.step("conclude"):
        from regraft.retraining.conclude import conclude as finish

        finish(registry, run, results)
