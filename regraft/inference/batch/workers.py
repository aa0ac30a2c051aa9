"""The Beam pipeline that predicts chunks of inputs, with RunInference.

Its elements are the chunks' paths. Each worker reads its own inputs a few at a time, so that no runner holds
or shuffles a shard's worth of images.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from apache_beam.ml.inference.base import ModelHandler, RunInference

from regraft.data.beam import beam, count, pipeline
from regraft.inference.batch import parts
from regraft.inference.batch.parts import Outcome
from regraft.objectives.formatters import ModelOutput
from regraft.settings import CommonSettings
from regraft.storage.cache import local_folder
from regraft.tasks import task_named
from regraft.tasks.answers import formatter_for, predict_each
from regraft.tasks.base import Model
from regraft.tasks.inputs import CHUNK_ROWS, Input

_SKETCH_SIZE = 128


@dataclass(frozen=True)
class Work:
    task: str
    model: str  # a folder that the workers can read
    options: CommonSettings  # the task's own class
    top_k: int
    expected: int  # about how many inputs there are
    explain: bool = False


def predict_chunks(chunks: list[str], work: Work, flags: str | None) -> None:
    with pipeline(flags) as running:
        _ = running | beam.Create(chunks) | "Predict" >> RunInference(_Handler(work))


class _Handler(ModelHandler):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}

    def load_model(self) -> Model:
        return task_named(self._work.task).load(local_folder(self._work.model), self._work.options)

    def run_inference(self, chunks: Sequence[str], model: Model, inference_args: Any = None) -> list[str]:
        for chunk in chunks:
            self._predict(chunk, model)
        return list(chunks)

    def _predict(self, chunk: str, model: Model) -> None:
        task = task_named(self._work.task)
        read = 0
        formatter = formatter_for(model.card, top_k=self._work.top_k)
        done = parts.reusable(chunk) // CHUNK_ROWS * CHUNK_ROWS

        def counted() -> Iterator[Input]:
            nonlocal read
            for item in task.inputs.read(parts.load_chunk(chunk)):
                read += 1
                yield item

        def outcome(item: Input, inferred: ModelOutput | None) -> Outcome:
            if not inferred:
                return Outcome(item.name, item.where, item.problem, item.may_pass, kept=item.kept)
            reply = formatter.reply(inferred.prediction)
            scores = inferred.unfamiliarity, _sketch(inferred.features)
            answered = Outcome(
                item.name, item.where, "", False, item.digest, *reply, *scores, inferred.truncated
            )
            return answered._replace(kept=item.kept, explanation=inferred.caveats().get("explanation"))

        left = itertools.islice(counted(), done, None)
        results = predict_each(model, left, self._work.expected, self._work.explain)
        parts.store(chunk, done, itertools.starmap(outcome, results))
        parts.finish(chunk, read)
        count("inputs_predicted", read - done)


@functools.cache
def _projection(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_SKETCH_SIZE, width), np.float32)


def _sketch(features: np.ndarray | None) -> str:
    """Projects features at random, which keeps their angles well enough to tell alike from unlike."""
    if features is None:
        return ""
    return (
        np.einsum("ij,j", _projection(len(features)), features / (np.linalg.norm(features) or 1))
        .astype("<f2")
        .tobytes()
        .hex()
    )
