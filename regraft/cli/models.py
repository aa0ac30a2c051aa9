"""predict."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Annotated

import typer

from regraft.errors import RegraftError
from regraft.text import printable


def predict(
    model: Annotated[str, typer.Argument(help="A model folder.")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Image files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each image.")] = False,
) -> None:
    """Label images with a trained model."""
    from regraft.images.sources import expand_inputs
    from regraft.task import load

    files = expand_inputs(inputs)
    with _library_noise_hidden():
        predictions = load(model).predict(files)
    for file, prediction in zip(files, predictions, strict=True):
        if as_json:
            print(
                json.dumps({"input": file, "label": prediction.label, "probability": prediction.probability})
            )
        else:
            print(printable(f"{file}\t{prediction.label}\t{prediction.probability:.3f}"))


@contextlib.contextmanager
def _library_noise_hidden() -> Iterator[None]:
    """TensorFlow writes to the descriptor itself. What it wrote is shown only after an unexpected failure."""
    terminal = os.dup(2)
    unexpected = False
    with tempfile.TemporaryFile() as noise:
        os.dup2(noise.fileno(), 2)
        try:
            yield
        except Exception as error:
            unexpected = not isinstance(error, RegraftError)
            raise
        finally:
            sys.stderr.flush()
            os.dup2(terminal, 2)
            os.close(terminal)
            if unexpected:
                noise.seek(0)
                sys.stderr.buffer.write(noise.read())
