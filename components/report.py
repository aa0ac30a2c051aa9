from kfp.dsl import HTML, Artifact, Dataset, Input, Model, Output

from regraft.components._step import step


@step
def report(
    model: Input[Model], records: Input[Dataset], evaluation: Input[Artifact], report: Output[HTML]
) -> None:
    """Writes one self-contained page about the data, the training and the scores."""
    from regraft import progress

    with progress.step("report"):
        from regraft.evaluation.report import write_report

        write_report(model.path, records.path, evaluation.path, report.path)
