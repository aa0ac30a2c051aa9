"""Runs Beam pipelines, and reports their errors."""

import contextlib
import logging
import re
import uuid
from collections.abc import Iterable, Iterator

from regraft import storage
from regraft.data import dask_cluster
from regraft.errors import RegraftError, describe


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Drops logged warnings, and leaves the host program's logging as it was."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    # With no handler, logging.warning() installs one, and the host's basicConfig() would then do nothing.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(disabled)


# Beam warns of missing BigQuery libraries as it loads, so the rest of Regraft takes it from here.
with _without_warnings():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

# It logs the traceback of every error that it then raises.
logging.getLogger("apache_beam.runners.common").setLevel(logging.CRITICAL)

# How a worker in another process reports one of our errors.
_WORKER_ERROR = re.compile(r"(?s)regraft\.[\w.]*(?:Regraft|Storage)Error: (.*?) \[while running ")


def options_from(flags: str | None) -> PipelineOptions:
    """Parses Beam's command-line flags. Without a runner among them, the work is done in this process."""
    # Named, because the default runner downloads Prism and so differs online and offline.
    defaults = ["--runner=FnApiRunner", f"--job_name=regraft-{uuid.uuid4().hex[:12]}"]
    return PipelineOptions([*defaults, *dask_cluster.expand(flags)])


def check_workers(flags: str | None, folder: str, inputs: Iterable[str] = ()) -> None:
    """Raises if the runner's workers are known to be unfit to work in a folder, or to read some files."""
    if not dask_cluster.is_named_in(flags):
        return
    dask_cluster.refuse_if_not_installed()
    from apache_beam.runners.dask.dask_runner import DaskOptions

    given = options_from(flags).view_as(DaskOptions)
    client = {name: getattr(given, name) for name in ("address", "scheduler_file", "timeout")}
    dask_cluster.check({name: value for name, value in client.items() if value}, folder, list(inputs))


def is_shared(flags: str | None, out: str) -> bool:
    """Returns whether the workers may be other machines, so that scratch files must lie in the bucket."""
    if (flags or "").startswith("dataflow"):
        raise RegraftError("--beam dataflow needs --on vertex. Elsewhere, give Beam's options in full.")
    if "dataflow" in (flags or "").lower() and not storage.is_gcs(out):
        raise RegraftError(f"Dataflow's workers cannot write to {out}. Name a folder under gs://.")
    return bool(flags) and storage.is_bucket(out)


@contextlib.contextmanager
def _as_outside_ipython() -> Iterator[None]:
    """In IPython, Beam does not wait for a pipeline, and imports modules that fail without pandas 2."""
    usual = beam.pipeline.is_in_ipython, beam.pipeline.alter_label_if_ipython
    beam.pipeline.is_in_ipython = beam.pipeline.alter_label_if_ipython = lambda *arguments: False
    try:
        yield
    finally:
        beam.pipeline.is_in_ipython, beam.pipeline.alter_label_if_ipython = usual


@contextlib.contextmanager
def pipeline(flags: str | None = None) -> Iterator[beam.Pipeline]:
    """Yields a pipeline that runs when the block ends."""
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_as_outside_ipython())
            stack.callback(_close_client, running := beam.Pipeline(options=options_from(flags)))
            yield stack.enter_context(running)
    except Exception as error:
        # Beam raises a copy, or a RuntimeError, with the name of a transform that means nothing to a user.
        if original := _user_error(error):
            raise RegraftError(describe(original)) from error
        if messages := _WORKER_ERROR.findall(str(error)):
            raise RegraftError(messages[-1].rpartition("Error: ")[2]) from error
        if flags:
            cause = str(error).strip()[-1000:]
            raise RegraftError(f"Beam failed: {cause}\nCheck the options in --beam.") from error
        raise


def _close_client(finished: beam.Pipeline) -> None:
    """Beam leaves Dask's client open, and with it any workers that it started."""
    if client := getattr(getattr(finished, "result", None), "client", None):
        client.close()


def _user_error(error: BaseException | None) -> BaseException | None:
    """Returns the outermost error in the chain that is worded for users, and that Beam has not changed."""
    while error and not (isinstance(error, RegraftError | OSError) and "[while running" not in str(error)):
        error = error.__cause__ or error.__context__
    return error


def count(name: str, amount: int) -> None:
    """Adds to a counter that the runner shows, if it has any. Call it on the transform's own thread."""
    beam.metrics.Metrics.counter("regraft", name).inc(amount)
