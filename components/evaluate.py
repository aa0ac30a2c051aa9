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
    code: str = "",
    # From the settings, by `make components`:
    feature_cache_gb: float = 5.0,
    max_latency_ms: float = 0.0,
    max_size_mb: float = 0.0,
    precision: str = "mixed",
) -> None:
    """Scores the saved model on one split.

    On the test split, the scores leave out what the model or an ancestor was trained or validated on.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`.
        split: The split to score.
        work: The pipeline's work folder, which holds the feature cache.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        feature_cache_gb: Size of the cache of frozen features; 0 turns it off.
        max_latency_ms: Choose a model that takes at most this for one input on one thread, in ONNX. It may be
            in int8.
        max_size_mb: Choose a model whose ONNX file has at most this size. It may be in int8.
        precision: On a GPU: compute in 16 bits where that is safe, or all in float32. One of: mixed, float32.

    Returns:
        evaluation: metrics.json and each example's prediction.
        metrics: The headline scores.
        confusion: The confusion matrix, for up to 50 classes.
    """
    inputs = dict(locals())
    from regraft.steps import evaluate

    evaluate.run(**inputs)
