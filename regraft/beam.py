"""Where Beam pipelines run."""

import collections
import contextlib
import logging
from collections.abc import Iterator

from regraft.errors import RegraftError, describe

# Beam warns of missing BigQuery libraries as it loads, so the rest of Regraft takes it from here.
logging.disable(logging.WARNING)
import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402

logging.disable(logging.NOTSET)


@contextlib.contextmanager
def pipeline() -> Iterator[beam.Pipeline]:
    """A pipeline that runs when the block ends."""
    # Named, because the default runner downloads Prism and so differs online and offline.
    options = PipelineOptions([], runner="FnApiRunner")
    try:
        with beam.Pipeline(options=options) as running:
            yield running
    except OSError as error:
        # Beam's copy of the error has lost its number and its file.
        raise RegraftError(describe(error.__cause__ or error.__context__ or error)) from error
    except RegraftError as error:
        # Beam appends the name of the transform, which means nothing to a user.
        raise RegraftError(str(error).partition(" [while running ")[0]) from error


def count(name: str, amount: int) -> None:
    """Adds to a counter that the runner shows. It must be called on the transform's own thread."""
    beam.metrics.Metrics.counter("regraft", name).inc(amount)


def counters(finished: beam.Pipeline) -> dict[str, int]:
    found = finished.result.metrics().query(beam.metrics.MetricsFilter().with_namespace("regraft"))
    totals: collections.Counter[str] = collections.Counter()
    for counter in found["counters"]:
        totals[counter.key.metric.name] += counter.result
    return dict(totals)
