from kfp.dsl import Artifact, Dataset, Input, Model, Output

from regraft.components._step import step


@step
def promote(
    model: Input[Model],
    records: Input[Dataset],
    evaluation: Input[Artifact],
    verdict: Output[Artifact],
    registry: str,
    min_score: float = 0.0,
    max_drop: float = 1.0,
    work: str = "",
    feature_cache_gb: float = 5.0,
    base: str = "",
    settings: str = "",
    image: str = "",
    run: str = "",
    began: str = "",
) -> None:
    """Adds the model to the registry, and makes it current if it passes the gate. Turn caching off for it."""
    from regraft.registry import named
    from regraft.settings import GateOptions
    from regraft.steps._context import local, place, step
    from regraft.storage.feature_cache import FeatureCache

    with step("promote"):
        from regraft.steps.promote import promote as judge
        from regraft.training.devices import refuse_missing_gpus

        refuse_missing_gpus()
        folders = local(model), local(records), local(evaluation)
        options, cache = (
            GateOptions(min_score=min_score, max_drop=max_drop),
            FeatureCache(work, feature_cache_gb),
        )
        found = judge(*folders, named(registry), options, cache, base, settings, image, run, began)
        found.write(place(verdict))
        verdict.metadata.update(found.model_dump(include={"outcome", "reasons", "version"}))
