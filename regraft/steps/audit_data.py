"""The audit_data step."""

from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import step


@step
def run(features: Artifact, findings: Artifact) -> None:
    from regraft.classification.audit.run import audit

    audit(location(features), location(findings))
