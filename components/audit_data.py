from kfp.dsl import Artifact, Dataset, Input, Output

from regraft.components._step import step


@step
def audit_data(features: Input[Dataset], findings: Output[Artifact], code: str = "") -> None:
    """Looks for probable label errors.

    Args:
        features: The output of `extract_features`.
        code: The output of `check_inputs`. It only makes kfp's cache key follow the library's code.

    Returns:
        findings: mislabelled.csv, and a summary for `report`.
    """
    inputs = dict(locals())
    from regraft.steps import audit_data

    audit_data.run(**inputs)
