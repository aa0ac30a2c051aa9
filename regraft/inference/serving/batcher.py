"""Joins concurrent requests into batches for the network."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from regraft.inference.serving.deployment import Deployment
from regraft.objectives.formatters import ModelOutput


class _Piece(NamedTuple):
    deployment: Deployment
    inputs: Sequence[Any]
    result: Future[list[ModelOutput]]


class Batcher:
    """A batch is whatever arrived while the last one ran, so a lone request never waits for company."""

    def __init__(self, max_size: int, on_batch: Callable[[int], None]) -> None:
        self.max_size = max_size
        self._on_batch = on_batch
        self._waiting = collections.deque[_Piece]()
        self._thread = ThreadPoolExecutor(1, "network")

    def submit(self, deployment: Deployment, inputs: Sequence[Any]) -> Future[list[ModelOutput]]:
        """Queues at most `max_size` prepared inputs."""
        self._waiting.append(piece := _Piece(deployment, inputs, Future()))
        self._thread.submit(self._run_next)
        return piece.result

    def _run_next(self) -> None:
        pieces = list[_Piece]()
        size = 0
        while self._waiting and (not pieces or self._waiting[0].deployment is pieces[0].deployment):
            if pieces and size + len(self._waiting[0].inputs) > self.max_size:
                break
            if (piece := self._waiting.popleft()).result.set_running_or_notify_cancel():
                pieces.append(piece)
                size += len(piece.inputs)
        if pieces:
            self._on_batch(size)
            self._run(pieces)

    def _run(self, pieces: list[_Piece]) -> None:
        try:
            results = iter(pieces[0].deployment.infer([item for piece in pieces for item in piece.inputs]))
        except Exception as error:
            if len(pieces) == 1:
                pieces[0].result.set_exception(error)
                return
            for piece in pieces:  # so that only the request at fault fails
                self._run([piece])
            return
        for piece in pieces:
            piece.result.set_result([next(results) for _ in piece.inputs])
