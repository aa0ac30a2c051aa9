"""regraft serve: predictions over HTTP, by Vertex AI's contract for custom containers."""

import json
import os
import socket
import threading
from typing import Any

import fastapi
import uvicorn
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from regraft import progress
from regraft.errors import RegraftError
from regraft.inference.load import model_folder
from regraft.model_card import ModelCard
from regraft.settings import PredictOptions
from regraft.tasks import task_named

MAX_INSTANCES = 256
# Requests that may be held in memory at once. Any more get a 503.
_MAX_CONNECTIONS = 128


def _error(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


def application(folder: str, options: PredictOptions, max_bytes: int) -> fastapi.FastAPI:
    task = task_named(ModelCard.read(folder).task)
    model = task.load(folder, options)
    # One request at a time: the network uses every core anyway, and decoded images are large.
    lock = threading.Lock()
    app = fastapi.FastAPI(openapi_url=None)

    def respond(body: bytes) -> JSONResponse:
        try:
            instances = json.loads(body)["instances"]
        except (ValueError, KeyError, TypeError, RecursionError):
            instances = None
        if not isinstance(instances, list) or not 1 <= len(instances) <= MAX_INSTANCES:
            return _error(400, f'Send JSON like {{"instances": [...]}}, with 1 to {MAX_INSTANCES} instances.')
        with lock:
            inputs: list[Any] = []
            for index, instance in enumerate(instances):
                try:
                    inputs.append(task.read_instance(instance, index))
                except RegraftError as error:
                    return _error(400, f"instances[{index}]: {error}")
            described = map(task.describe_prediction, [None] * len(inputs), model.predict(inputs))
        rows = [{key: value for key, value in row.items() if value is not None} for row in described]
        return JSONResponse({"predictions": rows})

    @app.get(os.environ.get("AIP_HEALTH_ROUTE") or "/health")
    async def health() -> dict[str, str]:
        return {"status": "ready"}

    @app.post(os.environ.get("AIP_PREDICT_ROUTE") or "/predict")
    async def predict(request: fastapi.Request) -> JSONResponse:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                return _error(
                    413, f"The request is over {max_bytes / 2**20:g} MB. Send fewer or smaller instances."
                )
        return await run_in_threadpool(respond, bytes(body))

    return app


def serve(model: str, host: str, port: int, options: PredictOptions, max_bytes: int) -> None:
    try:
        # Before the model loads: Vertex AI restarts a container whose port stays closed for 40 s.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise RegraftError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Try another --port."
        ) from None
    with listener:
        app = application(model_folder(model, options), options, max_bytes)
        progress.note(f"Serving {model} at http://{host}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_level="warning", limit_concurrency=_MAX_CONNECTIONS)
        uvicorn.Server(config).run([listener])
