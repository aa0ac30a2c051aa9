from kfp.dsl import Dataset, Input, Metrics, Output

from regraft.components._step import step


@step
def count_records(records: Input[Dataset], counts: Output[Metrics], code: str = "") -> int:
    """Verifies every shard against its manifest and returns the number of training records."""
    import json

    from regraft import storage
    from regraft.records.count import verify
    from regraft.steps._context import place, step

    with step("count_records"):
        totals = verify(place(records))
        for split, total in totals.items():
            counts.log_metric(split, total)
        # kfp never caches a step with an output that has no file.
        storage.write_bytes(place(counts), json.dumps(totals).encode())
        return totals.get("train", 0)
