"""The check_drift step."""

from regraft.inference.batch import output
from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import step


@step
def run(predictions: Artifact, fail_on_drift: bool) -> None:
    if fail_on_drift:
        output.refuse_drift(location(predictions))
