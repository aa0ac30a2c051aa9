"""The check_drift step."""

from regraft.inference.batch import output
from regraft.settings.data import RecordOptions
from regraft.steps._artifacts import Artifact, location
from regraft.steps._context import step

_MAX_REJECTED = RecordOptions.model_fields["max_rejected"].default


@step
def run(predictions: Artifact, fail_on_drift: bool, max_rejected: float = _MAX_REJECTED) -> None:
    output.refuse_results(location(predictions), fail_on_drift, max_rejected)
