"""Opens a logged model for mlflow.pyfunc. Logged models name this module, so it must keep its name."""

from collections.abc import Mapping
from typing import Any

import pandas

from regraft.inference.load import load
from regraft.storage import frames
from regraft.tasks.answers import formatter_for
from regraft.tasks.base import Model


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Takes a data frame, a dictionary of columns or a list of inputs. Returns a data frame."""
        if isinstance(model_input, Mapping):
            is_one = any(isinstance(value, str | bytes) for value in model_input.values())
            model_input = pandas.DataFrame([model_input] if is_one else model_input)
        if frames.is_frame(model_input):
            return self._model.predict(model_input, **params or {})
        formatter = formatter_for(self._model.card)
        return pandas.DataFrame(map(formatter.fields, self._model.predict(model_input)))


def _load_pyfunc(folder: str) -> _Pyfunc:
    return _Pyfunc(load(folder))
