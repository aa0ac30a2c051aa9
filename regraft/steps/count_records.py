"""The count_records step."""

from regraft.records.count import verify
from regraft.steps._context import Artifact, location, step, write_metadata


@step
def run(records: Artifact, counts: Artifact) -> int:
    totals = verify(location(records))
    for split, total in totals.items():
        counts.log_metric(split, total)
    write_metadata(counts)
    return totals.get("train", 0)
