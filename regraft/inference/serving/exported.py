"""Opens what regraft export wrote, for the server."""

import importlib.util
import os
import tempfile
import textwrap

from regraft import storage
from regraft.errors import DamagedError, RegraftError, join_first
from regraft.inference.export.description import ExportCard
from regraft.inference.load import copied
from regraft.settings.base import flag_of
from regraft.tasks import task_named
from regraft.tasks.base import Predictor
from regraft.tasks.settings import TaskSettings


def open_export(name: str, options: TaskSettings) -> tuple[Predictor, str]:
    """Returns an export's predictor, and the version of the model that it was made from."""
    if flags := join_first(map(flag_of, options.model_dump(exclude_defaults=True))):
        raise RegraftError(f"An export reads its inputs as it was made to. Give {flags} to regraft export.")
    if not importlib.util.find_spec("onnxruntime"):
        raise RegraftError("Serving an export needs onnxruntime. Run: pip install 'regraft[export]'")
    from regraft.inference.export import onnx_session

    with tempfile.TemporaryDirectory(prefix="regraft-") as scratch:
        card = ExportCard.read(folder := copied(storage.resolve(name), scratch))
        if card.format != "onnx":
            raise RegraftError(
                f"{name} holds an export to {card.format}. To serve it, export with --format onnx."
            )
        path = f"{folder}/{os.path.basename(card.file)}"
        remedy = "Copy the whole folder again."
        if not os.path.isfile(path) or os.path.getsize(path) != card.size_bytes:
            raise DamagedError(
                f"{card.file} in {name} is missing, or is not the file that was exported. {remedy}"
            )
        if card.features:
            onnx_session.add_output(path, card.features)
        try:
            run = onnx_session.load(path, list(filter(None, [*card.outputs, card.features])), for_server=True)
        except Exception as error:  # the library's errors share no narrower class
            cause = textwrap.shorten(str(error), 300)
            raise DamagedError(f"ONNX Runtime cannot open {card.file} in {name}: {cause}\n{remedy}") from None
        return task_named(card.task).runtime(folder, card.as_model_card(), run), card.model_version
