"""--beam dask: its options, and what is checked before work is sent to a cluster."""

import contextlib
import importlib.metadata
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from regraft import storage
from regraft.errors import RegraftError, join_first

_RUNNER = "--runner=apache_beam.runners.dask.dask_runner.DaskRunner"
_SECONDS_FOR_A_WORKER = 60


def expand(flags: str | None) -> list[str]:
    """Splits --beam into words, with "dask ADDRESS" turned into Beam's own options."""
    words = shlex.split(flags or "")
    if words[:1] == ["dask"]:
        has_address = len(words) > 1 and not words[1].startswith("--")
        address = [f"--dask_client_address={words[1]}"] if has_address else []
        words = [_RUNNER, *address, *words[1 + has_address :]]
    # Each element is a whole chunk or shard, and Beam would put 128 of them in one task.
    is_sized = any(word.startswith(("--dask_npartitions", "--dask_partition_size")) for word in words)
    return [*words, "--dask_partition_size=1"] if is_named_in(flags) and not is_sized else words


def is_named_in(flags: str | None) -> bool:
    return bool(re.search(r"^\s*dask\b|--runner[= ](\S*DaskRunner|dask)\b", flags or "", re.IGNORECASE))


def refuse_if_not_installed() -> None:
    try:
        importlib.metadata.version("distributed")
    except importlib.metadata.PackageNotFoundError:
        raise RegraftError("--beam dask needs Dask. Install it with: pip install 'regraft[dask]'") from None


@contextlib.contextmanager
def _client(options: dict[str, Any]) -> Iterator[Any]:
    import distributed

    address = options.get("address") or options.get("scheduler_file") or os.environ["DASK_SCHEDULER_ADDRESS"]
    try:
        client = distributed.Client(**{"timeout": 10} | options, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RegraftError(
            f"No Dask scheduler answers at {address}: {error}.\n"
            'Start one with "dask scheduler", or check the address in --beam.'
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise RegraftError(
                f'The Dask scheduler at {address} has no workers. Start some with "dask worker {address}".'
            ) from None
        yield client


def check(options: dict[str, Any], folder: str, inputs: list[str]) -> None:
    """Raises unless the cluster answers, and each worker has this Regraft and can write in the folder.

    Args:
        options: The arguments of Dask's client.
        folder: A folder for the step's own files.
        inputs: Files that the workers must be able to read too.
    """
    if not (options.keys() & {"address", "scheduler_file"} or os.environ.get("DASK_SCHEDULER_ADDRESS")):
        return  # Dask will start workers on this machine

    # Nested, so that it is sent whole to a worker that may lack Regraft.
    def inspect(path: str) -> tuple[str, str]:
        try:
            from regraft import storage
            from regraft.storage import fingerprints

            code = fingerprints.of_sources()
        except (ImportError, AttributeError):
            return "", ""
        try:
            storage.write_bytes(path, storage.read_bytes(path))
            for name in inputs:
                storage.read_part(name, 0, 1)
        except Exception as error:
            return code, str(error)
        return code, ""

    from regraft.storage import fingerprints

    with _client(options) as client:
        storage.write_bytes(probe := f"{folder}/dask-probe", b"")
        try:
            answers = client.run(inspect, probe)
        finally:
            storage.remove(probe)
    if others := [worker for worker, (code, _) in answers.items() if code != fingerprints.of_sources()]:
        raise RegraftError(
            f"These Dask workers lack Regraft, or have another version of it: {join_first(others)}.\n"
            "Start them from the same image or environment as this step."
        )
    for worker, (_, problem) in answers.items():
        if problem:
            raise RegraftError(
                f"The Dask worker {worker} cannot reach the step's files: {problem}\n"
                "Put the data and the output in a bucket and give the workers its keys, or mount both there."
            )
