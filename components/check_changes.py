from kfp.dsl import Dataset, Input

from regraft.components._step import step


@step
def check_changes(
    records: Input[Dataset],
    registry: str,
    base: str = "",
    settings: str = "",
    max_shrink: float = 0.2,
    run: str = "",
) -> bool:
    """Whether anything differs from the registry's last version. Turn caching off for this step."""
    from regraft.registry import named
    from regraft.steps import check_changes as attempt
    from regraft.steps._context import place, step

    with step("check_changes"):
        return attempt.check_changes(place(records), named(registry), base, settings, max_shrink, run)
