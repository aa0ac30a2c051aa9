"""regraft serve: predictions over HTTP, from a model or from its export."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from regraft import progress, registry
from regraft.errors import RegraftError
from regraft.inference.serving.deployment import Current
from regraft.inference.serving.routes import Routes
from regraft.inference.serving.service import PredictionService
from regraft.settings.inference import ServingOptions
from regraft.tasks.settings import TaskSettings

# Longer than the 60 s of most load balancers, which must be the ones to close an idle connection.
_IDLE_SECONDS = 75
# Kubernetes kills a pod 30 s after SIGTERM.
_SHUTDOWN_SECONDS = 25
_LOG_SECONDS = 4


def application(
    model: str, options: TaskSettings, max_bytes: int, serving: ServingOptions | None = None
) -> Starlette:
    """Loads the model, and returns the routes."""
    serving = serving or ServingOptions()
    if serving.follow:
        registry.existing(model)
    service = PredictionService(current := Current(model, options), max_bytes, serving)

    @contextlib.asynccontextmanager
    async def following(app: Starlette) -> AsyncIterator[None]:
        stop = threading.Event()
        if serving.follow:
            arguments = serving.poll_seconds, stop, service.metrics.reload_failures.inc
            threading.Thread(target=current.follow, args=arguments, daemon=True).start()
        yield
        stop.set()
        if service.log:
            service.log.close(_LOG_SECONDS)

    return Starlette(routes=Routes(service, serving).routes, lifespan=following)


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
