"""The audit_data step."""

from regraft.steps._context import Artifact, local_copy, location, step


@step
def run(features: Artifact, findings: Artifact) -> None:
    from regraft.tasks.images.features.audit import audit

    audit(local_copy(features), location(findings))
