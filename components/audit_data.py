from kfp.dsl import Artifact, Dataset, Input, Output

from regraft.components._step import step


@step
def audit_data(features: Input[Dataset], findings: Output[Artifact], code: str = "") -> None:
    """Ranks the images by how doubtful their labels are, and lists near-duplicates that straddle splits."""
    from regraft.steps._context import local, place, step

    with step("audit_data"):
        from regraft.tasks.images.features.audit import audit

        audit(local(features), place(findings))
