from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def fit_classifier(
    features: Input[Dataset],
    backbone: Input[Model],
    model: Output[Model],
    classifier: str = "svm",
    saved_model: bool = True,
    code: str = "",
    for_fine_tuning: bool = False,
    work: str = "",
    # From the settings, by `make components`:
    class_precision: str = "",
    class_weights: bool = False,
    max_latency_ms: float = 0.0,
    max_size_mb: float = 0.0,
    measure: str = "",
    search: str = "",
    seed: int = 0,
    target_precision: float = 0.0,
    time_limit: str = "",
) -> None:
    """Fits a tuned, calibrated head on features, and joins it to the backbone.

    Args:
        features: The output of `extract_features`.
        backbone: The output of `strip_head`.
        classifier: "svm", "logistic", or "auto" for the best of linear and kernel heads.
        saved_model: Also export a SavedModel. With one, `fine_tune` need only copy a start that it keeps.
        work: The pipeline's work folder, where a time limit is counted.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        for_fine_tuning: Go on short of `target_precision`, if `fine_tune` may yet show it.
        class_precision: A target of its own for one class's answers, like fraud=0.99.
        class_weights: Weigh each class equally, however rare.
        max_latency_ms: Choose a model that takes at most this for one input on one thread, in ONNX. It may be
            in int8.
        max_size_mb: Choose a model whose ONNX file has at most this size. It may be in int8.
        measure: Chooses the head and the epoch, and the gate judges by it: accuracy, balanced-accuracy or
            macro-f1; with several labels, macro-f1, micro-f1 or mean-average-precision. Default: the first;
            with --class-weights and one label, balanced-accuracy; for entities, micro-f1; for questions, f1.
        search: What a run chooses by measuring: none, or some of model,mode,ngrams,size,view. A run's default
            is whatever no flag names.
        seed: Seeds initial weights, example order and augmentation.
        target_precision: Abstain where needed to be right this often, like 0.99.
        time_limit: End the whole run within this time, like 90s, 10m or 2h. Downloads and a cloud's queue are
            apart.

    Returns:
        model: A model folder.
    """
    inputs = dict(locals())
    from regraft.steps import fit_classifier

    fit_classifier.run(**inputs)
