from kfp.dsl import Dataset, Input, Model, Output

from regraft.components._step import step


@step
def fit_classifier(
    features: Input[Dataset],
    backbone: Input[Model],
    model: Output[Model],
    classifier: str = "svm",
    class_weights: bool = False,
    seed: int = 0,
    saved_model: bool = True,
    code: str = "",
    measure: str = "",
    target_precision: float = 0.0,
    for_fine_tuning: bool = False,
) -> None:
    """Fits a tuned, calibrated head on features, and joins it to the backbone.

    Args:
        features: The output of `extract_features`.
        backbone: The output of `strip_head`.
        classifier: "svm", "logistic", or "auto" for the best of linear and kernel heads.
        class_weights: Weigh each class equally, however rare.
        seed: Seeds the fit.
        saved_model: Also export a SavedModel, which a start for `fine_tune` does not need.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.
        measure: Chooses the head, from the measures of `fine_tune`.
        target_precision: Abstain where needed to be right this often, like 0.99.
        for_fine_tuning: Go on short of `target_precision`, if `fine_tune` may yet show it.

    Returns:
        model: A model folder.
    """
    inputs = dict(locals())
    from regraft.steps import fit_classifier

    fit_classifier.run(**inputs)
