from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from regraft.components._step import step


@step
def report(
    model: Input[Model],
    records: Input[Dataset],
    evaluation: Input[Artifact],
    report: Output[HTML],
    results: str = "",
) -> None:
    """Writes one self-contained page about the data, the training and the scores.

    With `results`, the model, the scores and the page are also copied to that folder.
    """
    from regraft import progress
    from regraft.artifacts import place

    with progress.step("report"):
        from regraft.evaluation.report import write_report
        from regraft.evaluation.results import publish

        paths = [place(artifact) for artifact in (model, records, evaluation, report)]
        write_report(*paths)
        if results:
            publish(paths[0], paths[1], paths[2], paths[3], results)
