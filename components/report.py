from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from regraft.components._step import step


@step
def report(
    model: Input[Model],
    records: Input[Dataset],
    evaluation: Input[Artifact],
    report: Output[HTML],
    findings: Input[Artifact] = None,
    verdict: Input[Artifact] = None,
    results: str = "",
    run: str = "",
    data: str = "",
    validation_data: str = "",
    test_data: str = "",
    origin: str = "",
    # From the settings, by `make components`:
    mlflow: str = "",
) -> None:
    """Writes one self-contained page about the verdict, the scores, the data and the training.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`.
        evaluation: The output of `evaluate`.
        findings: The output of `audit_data`.
        verdict: The output of `promote`. The page is then that of its version in the registry.
        results: A folder to copy the model, the scores and the report to.
        run: The id of this pipeline run, for the title if there is no `results`.
        data: The path of the data as the user gave it, for the record.
        validation_data: That of the validation data.
        test_data: That of the test data.
        origin: Where the data came from, if it is a copy.
        mlflow: Record the run and its model at this MLflow tracking URI. With --registry, move the alias
            champion.

    Returns:
        report: The HTML page.
    """
    inputs = dict(locals())
    from regraft.steps import report as report_step

    report_step.run(**inputs)
