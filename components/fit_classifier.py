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
) -> None:
    """Fits a tuned, calibrated linear head on features, and joins it to the backbone."""
    from regraft.settings import ClassifierOptions
    from regraft.steps._context import local, place, step

    with step("fit_classifier"):
        from regraft.tasks.images.features.linear_probe import fit_classifier as fit

        options = ClassifierOptions.from_parameters(
            classifier=classifier, class_weights=class_weights, seed=seed
        )
        fit(local(features), local(backbone), place(model), options, saved_model)
