"""The count_records step."""

from regraft.records.count import verify
from regraft.steps._artifacts import Artifact, location, write_metadata
from regraft.steps._context import step


@step
def run(records: Artifact, counts: Artifact, target_precision: float = 0, mode: str = "fine-tune") -> int:
    if target_precision:
        from regraft.classification.precision_target import refuse_too_few

        refuse_too_few(location(records), target_precision, has_head=mode != "scratch")
    totals = verify(location(records))
    for split, total in totals.items():
        counts.log_metric(split, total)
    write_metadata(counts)
    return totals.get("train", 0)
