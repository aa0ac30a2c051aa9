"""Opens what regraft export wrote, for the server."""

import functools
import importlib.util
import os
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor

from regraft import storage
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.inference.export.description import ExportCard
from regraft.inference.load import copied
from regraft.parallel import cores
from regraft.settings.base import flag_of
from regraft.tasks import task_named
from regraft.tasks.base import Predictor
from regraft.tasks.settings import TaskSettings

_REMEDY = "Copy the whole folder again."


def open_export(name: str, options: TaskSettings) -> tuple[Predictor, str]:
    """Returns an export's predictor, and the version of the model that it was made from."""
    if flags := join_first(map(flag_of, options.model_dump(exclude_defaults=True))):
        raise RegraftError(f"An export reads its inputs as it was made to. Give {flags} to regraft export.")
    if not importlib.util.find_spec("onnxruntime"):
        raise RegraftError("Serving an export needs onnxruntime. Run: pip install 'regraft[export]'")
    from regraft.inference.export import onnx_session

    # With its imports done, since those of two threads could each find the other's modules half made.
    load = functools.partial(onnx_session.load, threads=cores(), for_server=True)
    with tempfile.TemporaryDirectory(prefix="regraft-") as scratch, ThreadPoolExecutor(1) as pool:
        card = ExportCard.read(folder := copied(storage.resolve(name), scratch))
        if card.format != "onnx":
            raise RegraftError(
                f"{name} holds an export to {card.format}. To serve it, export with --format onnx."
            )
        path = f"{folder}/{os.path.basename(card.file)}"
        if not os.path.isfile(path) or os.path.getsize(path) != card.size_bytes:
            raise DamagedError(
                f"{card.file} in {name} is missing, or is not the file that was exported. {_REMEDY}"
            )
        if card.features:
            onnx_session.add_output(path, card.features)
        # Opening the network leaves Python free to import the task meanwhile.
        task = task_named(card.task)
        imported = pool.submit(lambda: task.inputs)
        try:
            run = load(path, list(filter(None, [*card.outputs, card.features])))
        except Exception as error:  # the library's errors share no narrower class
            cause = textwrap.shorten(str(error), 300)
            raise DamagedError(
                f"ONNX Runtime cannot open {card.file} in {name}: {cause}\n{_REMEDY}"
            ) from None
        imported.result()
        return task.runtime(folder, card.as_model_card(), run), card.model_version
