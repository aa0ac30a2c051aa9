"""The count_records step."""

from regraft.records.count import verify
from regraft.settings.classifier import TargetOptions
from regraft.steps._artifacts import Artifact, location, write_metadata
from regraft.steps._context import read_settings, step


@step
def run(
    records: Artifact,
    counts: Artifact,
    target_precision: float = 0,
    mode: str = "fine-tune",
    class_precision: str = "",
) -> int:
    if target_precision or class_precision:
        from regraft.classification.precision_target import refuse_too_few

        options = read_settings(
            TargetOptions, target_precision=target_precision, class_precision=class_precision
        )
        refuse_too_few(location(records), options, has_head=mode != "scratch")
    totals = verify(location(records))
    for split, total in totals.items():
        counts.log_metric(split, total)
    write_metadata(counts)
    return totals.get("train", 0)
