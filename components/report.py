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

    With `results`, the model, the scores and the page are also copied to that folder. With a `verdict`, the
    page joins its version in the registry.
    """
    from regraft.steps._context import place, step

    with step("report"):
        from regraft.evaluation.run_outputs import publish
        from regraft.steps.report import write_report

        folders = place(model), place(records), place(evaluation)
        write_report(*folders, place(report), place(findings), place(verdict))
        if results:
            publish(*folders, place(report), place(findings), results)
