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
) -> None:
    """Writes one self-contained page about the verdict, the scores, the data and the training.

    Args:
        model: The output of `fine_tune` or `fit_classifier`.
        records: The output of `preprocess`.
        evaluation: The output of `evaluate`.
        findings: The output of `audit_data`.
        verdict: The output of `promote`. The page then also joins its version in the registry.
        results: A folder to copy the model, the scores and the report to.

    Returns:
        report: The HTML page.
    """
    inputs = dict(locals())
    from regraft.steps.report import run

    run(**inputs)
