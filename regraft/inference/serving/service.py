"""Takes a prediction request from its first byte to its answer."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from regraft import progress
from regraft.errors import BadInputError, describe
from regraft.escaping import printable
from regraft.inference.serving import payloads
from regraft.inference.serving.batcher import Batcher
from regraft.inference.serving.deployment import Current, Deployment
from regraft.inference.serving.metrics import ServerMetrics
from regraft.inference.serving.payloads import Instance, Parser, RequestError
from regraft.inference.serving.request_log import RequestLog
from regraft.parallel import cores
from regraft.settings.inference import ServingOptions
from regraft.tasks.answers import formatter_for

# Past either, a request gets a 503: those that wait for an answer, and the bytes held, in largest requests.
_MAX_WAITING = 256
_MAX_HELD_REQUESTS = 32
_STALLED_SECONDS = 10
# An image, or a batch of them, above this takes seconds to decode. All such share one thread, which bounds
# their memory and lets them hold up no others.
_LARGE_IMAGE_PIXELS = 25_000_000
_LARGE_BATCH_PIXELS = 100_000_000
_BUSY = "The server is busy. Try again shortly."


class PredictionService:
    """Its counters are touched only on the event loop, which does no slow work itself."""

    def __init__(self, current: Current, max_bytes: int, options: ServingOptions) -> None:
        self.current = current
        self._max_bytes = max_bytes
        self._threshold = options.threshold
        self.metrics = ServerMetrics(lambda: current.deployment.version)
        self.log = (
            RequestLog(options.log, options.log_mb * 1e6, self.metrics.unlogged.inc) if options.log else None
        )
        self._batcher = Batcher(options.max_batch_size, self.metrics.batch_size.observe)
        self._threads = ThreadPoolExecutor(max(cores(), 2), "decode")
        self._large_thread = ThreadPoolExecutor(1, "decode-large")
        self._held_bytes = self._waiting = 0
        self.metrics.in_progress.set_function(lambda: self._waiting)

    async def respond(self, request: Request, parse: Parser = payloads.parse, **extra: str) -> Response:
        start = time.monotonic()
        body = bytearray()
        headers = {}
        try:
            await self._receive(request, body)
            deployment = self.current.deployment
            headers["X-Model-Version"] = deployment.version
            answer = await self._predict(deployment, request, bytes(body), parse)
            status = 200
            content = {**answer, "model_version": deployment.version, **extra}
        except ClientDisconnect:
            status = 499
            content = {}
        except RequestError as error:
            status = error.status
            content = {"error": printable(str(error))}
            headers |= (
                {"Retry-After": "1"} if status == 503 else {"Connection": "close"} if status == 408 else {}
            )
        except Exception as error:
            progress.note(f"A request failed: {describe(error)}")
            status = 500
            content = {"error": printable(describe(error))}
        finally:
            self._held_bytes -= len(body)
        self.metrics.requests.labels(status).inc()
        self.metrics.seconds.observe(time.monotonic() - start)
        return JSONResponse(content, status, headers)

    async def _receive(self, request: Request, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_STALLED_SECONDS) as timeout:
                async for chunk in request.stream():
                    timeout.reschedule(asyncio.get_running_loop().time() + _STALLED_SECONDS)
                    body += chunk
                    self._held_bytes += len(chunk)
                    if len(body) > self._max_bytes:
                        limit = f"{self._max_bytes / 2**20:g} MB"
                        raise RequestError(
                            f"The request is over {limit}. Send fewer or smaller instances.", 413
                        )
                    if self._held_bytes > _MAX_HELD_REQUESTS * self._max_bytes:
                        raise RequestError(_BUSY, 503)
        except TimeoutError:
            raise RequestError(f"The upload stalled for {_STALLED_SECONDS} s. Send it again.", 408) from None

    async def _predict(
        self, deployment: Deployment, request: Request, body: bytes, parse: Parser
    ) -> dict[str, Any]:
        if self._waiting >= _MAX_WAITING:
            raise RequestError(_BUSY, 503)
        self._waiting += 1
        try:
            sent = body, request.headers, dict(request.query_params)
            instances, parameters, response = await asyncio.wrap_future(
                self._threads.submit(parse, deployment, *sent)
            )
            predictions = list[dict[str, Any]]()
            size = self._batcher.max_size
            # A batch at a time, so that a large request takes turns with the others.
            for start in range(0, len(instances), size):
                if start and await request.is_disconnected():
                    raise ClientDisconnect
                prepared = await self._prepare(deployment, instances[start : start + size])
                inferred = await asyncio.wrap_future(self._batcher.submit(deployment, prepared))
                for instance, item in zip(instances[start:], inferred, strict=False):
                    fields = payloads.describe(deployment, item, parameters, self._threshold)
                    predictions.append(({} if instance.id is None else {"id": instance.id}) | fields)
        finally:
            self._waiting -= 1
        metrics = self.metrics
        version = deployment.version
        answer = formatter_for(deployment.card).answer_key
        metrics.predictions.labels(version).inc(len(predictions))
        metrics.abstentions.labels(version).inc(sum(not row.get(answer, True) for row in predictions))
        metrics.unfamiliar.labels(version).inc(sum(row.get("unfamiliarity", 0) > 1 for row in predictions))
        if self.log:
            for instance, prediction in zip(instances, predictions, strict=True):
                self.log.add(deployment, instance.value, prediction)
        return response(predictions)

    async def _prepare(self, deployment: Deployment, instances: list[Instance]) -> list[Any]:
        sizes = [item.pixels for item in instances]
        is_large = max(sizes) > _LARGE_IMAGE_PIXELS or sum(sizes) > _LARGE_BATCH_PIXELS
        pool = self._large_thread if is_large else self._threads
        started = (
            asyncio.wrap_future(pool.submit(deployment.model.prepare, item.value)) for item in instances
        )
        prepared = await asyncio.gather(*started, return_exceptions=True)
        for instance, result in zip(instances, prepared, strict=True):
            if isinstance(result, BadInputError):
                raise RequestError(f"{instance.name}: {result}.")
            if isinstance(result, BaseException):
                raise result
        return prepared
