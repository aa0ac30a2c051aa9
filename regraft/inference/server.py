"""regraft serve: predictions over HTTP, by the contracts of Vertex AI's custom containers and KServe's v1."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any

import fastapi
import prometheus_client
import uvicorn
from fastapi.responses import JSONResponse
from uvicorn.protocols.http.h11_impl import H11Protocol

from regraft import progress, registry
from regraft.errors import RegraftError
from regraft.inference.serving.deployment import Current
from regraft.inference.serving.service import PredictionService
from regraft.settings.inference import ServingOptions
from regraft.tasks.settings import TaskSettings

# Longer than the 60 s of most load balancers, which must be the ones to close an idle connection.
_IDLE_SECONDS = 75
# Kubernetes kills a pod 30 s after SIGTERM.
_SHUTDOWN_SECONDS = 25


def application(
    model: str, options: TaskSettings, max_bytes: int, serving: ServingOptions | None = None
) -> fastapi.FastAPI:
    """Loads the model, and returns the routes."""
    serving = serving or ServingOptions()
    if serving.follow:
        registry.existing(model)
    service = PredictionService(current := Current(model, options), max_bytes, serving)

    @contextlib.asynccontextmanager
    async def following(app: fastapi.FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        if serving.follow:
            arguments = serving.poll_seconds, stop, service.metrics.reload_failures.inc
            threading.Thread(target=current.follow, args=arguments, daemon=True).start()
        yield
        stop.set()

    app = fastapi.FastAPI(openapi_url=None, lifespan=following)

    def refuse_other(name: str) -> JSONResponse | None:
        if serving.name in (None, name):
            return None
        return JSONResponse({"error": f'There is no model "{name}". This server has "{serving.name}".'}, 404)

    # Vertex AI's routes come first: they may look like KServe's.
    @app.get(os.environ.get("AIP_HEALTH_ROUTE") or "/health")
    async def health() -> dict[str, str]:
        return {"status": "ready", "model_version": current.deployment.version}

    @app.post(os.environ.get("AIP_PREDICT_ROUTE") or "/predict")
    async def predict(request: fastapi.Request) -> fastapi.Response:
        return await service.respond(request)

    @app.get("/")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/v1/models")
    async def models() -> dict[str, list[str]]:
        return {"models": [serving.name or "model"]}

    @app.get("/v1/models/{name}")
    async def ready(name: str) -> Any:
        return refuse_other(name) or {
            "name": name,
            "ready": True,
            "model_version": current.deployment.version,
        }

    @app.post("/v1/models/{name}:predict")
    async def predict_by_name(name: str, request: fastapi.Request) -> fastapi.Response:
        return refuse_other(name) or await service.respond(request, model_name=name)

    @app.get("/metrics")
    async def metrics() -> fastapi.Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return fastapi.Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app


class _ClosingSilentConnections(H11Protocol):
    """uvicorn times a connection out only after a response, so a silent one would hold its file for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_later()

    def _check_later(self) -> None:
        self._timer = self.loop.call_later(_IDLE_SECONDS, self._close_if_silent, self.cycle)

    def _close_if_silent(self, last: object) -> None:
        # After a whole request, uvicorn's own timer runs, unless the next one's headers have begun.
        is_idle = self.cycle is None or (self.cycle.response_complete and not self.timeout_keep_alive_task)
        if self.cycle is last and is_idle:
            self.transport.close()
        else:
            self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


def serve(
    model: str,
    host: str,
    port: int,
    options: TaskSettings,
    max_bytes: int,
    serving: ServingOptions | None = None,
    while_loading: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext,
) -> None:
    try:
        # Before the model loads: Vertex AI restarts a container whose port stays closed for 40 s.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise RegraftError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Try another --port."
        ) from None
    with listener:
        # Connections inherit it. Without it, a response's body waits 40 ms for its headers' acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with while_loading():
            app = application(model, options, max_bytes, serving)
        progress.note(f"Serving {model} at http://{host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            app,
            http=_ClosingSilentConnections,
            log_level="warning",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([listener])
