from kfp.dsl import Artifact, Dataset, Input, Model, Output

from regraft.components._step import step


@step
def promote(
    model: Input[Model],
    records: Input[Dataset],
    evaluation: Input[Artifact],
    verdict: Output[Artifact],
    registry: str,
    work: str = "",
    base: str = "",
    settings: str = "",
    image: str = "",
    run: str = "",
    began: str = "",
    findings: Input[Artifact] = None,
    results: str = "",
    data: str = "",
    validation_data: str = "",
    test_data: str = "",
    origin: str = "",
    # From the settings, by `make components`:
    feature_cache_gb: float = 5.0,
    max_drop: float = -1.0,
    min_score: float = 0.0,
    precision: str = "mixed",
) -> None:
    """Adds the model to the registry, and makes it current if it passes the gate.

    A refusal is a result, not a failure. Turn caching off for this step.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`.
        evaluation: The output of `evaluate`.
        registry: A folder, or vertex://MODEL.
        work: The pipeline's work folder, which holds the feature cache.
        base: The output of `check_inputs`, which identifies the checkpoint.
        settings: The settings that can change the model, a line like epochs=3 for each.
        image: The container image that trained the model, for the record.
        run: The id of this pipeline run.
        began: The output of `check_inputs`. A run never replaces the model of one that began later.
        findings: The output of `audit_data`, which is stored with the version and its report.
        results: The run's output folder, whose name the report's title has.
        data: The path of the data as the user gave it, for the record.
        validation_data: That of the validation data.
        test_data: That of the test data.
        origin: Where the data came from, if it is a copy.
        feature_cache_gb: Size of the cache of frozen features; 0 turns it off.
        max_drop: With --registry: points by which a new model may be worse; twice that, than the best.
            Default: 1, or up to 3 where the test data is small. -1 leaves it unset.
        min_score: With --registry: a floor for --measure, in points.
        precision: On a GPU: compute in 16 bits where that is safe, or all in float32. One of: mixed, float32.

    Returns:
        verdict: verdict.json. Its metadata holds the `outcome`, the `reasons` and the `version`.
    """
    inputs = dict(locals())
    from regraft.steps import promote

    promote.run(**inputs)
