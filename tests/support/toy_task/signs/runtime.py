from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from regraft.errors import BadInputError
from regraft.objectives.formatters import ModelOutput
from regraft.tasks.base import Predictor
from regraft.tasks.runtime import Runtime


class SignPredictor(Predictor):
    fields: Mapping[str, type] = {"number": str}
    example = "1"

    def prepare(self, value: Any) -> float:
        try:
            return float(value)
        except (TypeError, ValueError):
            raise BadInputError("it is not a number") from None


class SignRuntime(SignPredictor, Runtime):
    def infer(self, prepared: Iterable[float], expected: int) -> Iterator[ModelOutput]:
        return map(ModelOutput, self._run({"numbers": np.array(prepared, np.float32)})["chance"].tolist())
