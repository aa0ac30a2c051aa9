from kfp.dsl import Artifact, ClassificationMetrics, Dataset, Input, Metrics, Model, Output

from regraft.components._step import step


@step
def evaluate(
    model: Input[Model],
    records: Input[Dataset],
    evaluation: Output[Artifact],
    metrics: Output[Metrics],
    confusion: Output[ClassificationMetrics],
    split: str = "test",
    work: str = "",
    feature_cache_gb: float = 5.0,
    code: str = "",
) -> None:
    """Scores the saved model on one split."""
    import json

    from regraft import storage
    from regraft.steps._context import local, place, step
    from regraft.steps.evaluate import evaluate as score
    from regraft.storage.feature_cache import FeatureCache

    with step("evaluate"):
        from regraft.training.devices import refuse_missing_gpus

        refuse_missing_gpus()
        cache = FeatureCache(work, feature_cache_gb)
        result = score(local(model), local(records), place(evaluation), split, cache=cache)
        for name, value in result.headline().items():
            metrics.log_metric(name, value)
        if matrix := result.small_confusion():
            confusion.log_confusion_matrix(matrix.labels, matrix.counts)
        # kfp never caches a step with an output that has no file.
        for output in (metrics, confusion):
            storage.write_bytes(place(output), json.dumps(output.metadata).encode())
