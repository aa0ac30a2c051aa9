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
    """Adds the model to the registry, and makes it current if it passes the gate.

    A refusal is a result, not a failure. Turn caching off for this step.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`.
        evaluation: The output of `evaluate`.
        registry: A folder, or vertex://MODEL.
        min_score: A floor for accuracy or F1, in points.
        max_drop: Points by which the new model may be worse than the current one.
        work: The pipeline's work folder, which holds the feature cache.
        feature_cache_gb: Size of the cache of frozen features; 0 turns it off.
        base: The output of `check_inputs`, which identifies the checkpoint.
        settings: The settings that can change the model, a line like epochs=3 for each.
        image: The container image that trained the model, for the record.
        run: The id of this pipeline run.
        began: The output of `check_inputs`. A run never replaces the model of one that began later.

    Returns:
        verdict: verdict.json. Its metadata holds the `outcome`, the `reasons` and the `version`.
    """
    inputs = dict(locals())
    from regraft.steps import promote

    promote.run(**inputs)
