from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def extract_features(
    records: Input[Dataset],
    backbone: Input[Model],
    features: Output[Dataset],
    splits: str = "",
    work: str = "",
    for_fine_tuning: bool = False,
    code: str = "",
    registry: str = "",
    # From the settings, by `make components`:
    beam: str = "",
    class_weights: bool = False,
    classifier: str = "",
    feature_cache_gb: float = 5.0,
    image_size: int = 0,
    max_latency_ms: float = 0.0,
    max_size_mb: float = 0.0,
    measure: str = "",
    precision: str = "mixed",
    search: str = "",
    time_limit: str = "",
) -> None:
    """Passes records of images or texts through the frozen backbone.

    Args:
        records: The output of `preprocess`.
        backbone: The output of `strip_head`.
        splits: Like "train,test". Default: all.
        work: The pipeline's work folder, which holds the feature cache.
        for_fine_tuning: Also cache the activations that `fine_tune` can reuse.
        registry: A search starts from what its current model chose.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        beam: Runs the steps that use Beam on "dataflow", on "dask ADDRESS", or by these Beam options.
        class_weights: Weigh each class equally, however rare.
        classifier: Head fitted on frozen features. Default: auto, the best of linear and kernel heads. One
            of: auto, svm, logistic.
        feature_cache_gb: Size of the cache of frozen features; 0 turns it off.
        image_size: Side of the network's input. Default: the weights' own.
        max_latency_ms: Choose a model that takes at most this for one input on one thread, in ONNX. It may be
            in int8.
        max_size_mb: Choose a model whose ONNX file has at most this size. It may be in int8.
        measure: Chooses the head and the epoch, and the gate judges by it: accuracy, balanced-accuracy or
            macro-f1; with several labels, macro-f1, micro-f1 or mean-average-precision. Default: the first;
            with --class-weights and one label, balanced-accuracy; for entities, micro-f1; for questions, f1.
        precision: On a GPU: compute in 16 bits where that is safe, or all in float32. One of: mixed, float32.
        search: What a run chooses by measuring: none, or some of model,mode,ngrams,size,view. A run's default
            is whatever no flag names.
        time_limit: End the whole run within this time, like 90s, 10m or 2h. Downloads and a cloud's queue are
            apart.

    Returns:
        features: TFRecords of `id`, `label` and `vector`, listed in features.json.
    """
    inputs = dict(locals())
    from regraft.steps import extract_features

    extract_features.run(**inputs)
