from regraft.components._step import step


@step
def conclude(registry: str, run: str, results: str = "") -> None:
    """An exit task. Records a failed run as stopped, and copies the verdict and the results to `results`."""
    from regraft.steps._context import step

    with step("conclude"):
        from regraft.steps.conclude import conclude as finish

        finish(registry, run, results)
