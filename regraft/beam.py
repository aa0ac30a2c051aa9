"""Where Beam pipelines run."""

import contextlib
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from regraft.errors import RegraftError


@contextlib.contextmanager
def pipeline() -> Iterator[beam.Pipeline]:
    """A pipeline that runs when the block ends."""
    # Named, because the default runner downloads Prism and so differs online and offline.
    options = PipelineOptions([], runner="FnApiRunner")
    try:
        with beam.Pipeline(options=options) as running:
            yield running
    except RegraftError as error:
        # Beam appends the name of the transform, which means nothing to a user.
        raise RegraftError(str(error).partition(" [while running ")[0]) from error
