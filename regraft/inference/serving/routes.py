"""The server's routes: Vertex AI's for custom containers, KServe's v1 and v2, and Regraft's own."""

import importlib.metadata
import os
from collections.abc import Awaitable, Callable
from typing import Any

import prometheus_client
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from regraft.escaping import printable
from regraft.inference.serving import open_inference
from regraft.inference.serving.service import PredictionService
from regraft.settings.inference import ServingOptions

_V2_MODEL = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


class Routes:
    def __init__(self, service: PredictionService, options: ServingOptions) -> None:
        self._service = service
        self._options = options
        models = {"models": [options.name or "model"]}
        server = {"name": "regraft", "version": importlib.metadata.version("regraft")}
        self.routes = [
            # Vertex AI's come first: they may look like KServe's.
            self._get(os.environ.get("AIP_HEALTH_ROUTE") or "/health", self._health),
            self._post(os.environ.get("AIP_PREDICT_ROUTE") or "/predict", service.respond),
            self._get("/", lambda _: {"status": "alive"}),
            self._get("/metadata", self._metadata),
            self._route("GET", "/metrics", self._metrics),
            self._get("/v1/models", lambda _: models),
            self._get("/v1/models/{name}", self._model_is_ready),
            self._post("/v1/models/{name}:predict", self._predict_v1),
            self._get("/v2", lambda _: server | {"extensions": ["binary_tensor_data"]}),
            self._get("/v2/health/live", lambda _: {"live": True}),
            self._get("/v2/health/ready", lambda _: {"ready": True}),
            self._get("/v2/models", lambda _: models),
            *(self._get(path, self._metadata_v2) for path in _V2_MODEL),
            *(self._get(f"{path}/ready", self._model_is_ready) for path in _V2_MODEL),
            *(self._post(f"{path}/infer", self._predict_v2) for path in _V2_MODEL),
        ]

    def _route(self, method: str, path: str, respond: Callable[[Request], Awaitable[Response]]) -> Route:
        async def endpoint(request: Request) -> Response:
            served = {"name": self._options.name, "version": self._service.current.deployment.version}
            for part, asked in request.path_params.items():
                if served[part] not in (None, asked):
                    kind = "model" if part == "name" else part
                    error = f'There is no {kind} "{asked}". This server has "{served[part]}".'
                    return JSONResponse({"error": printable(error)}, 404)
            return await respond(request)

        return Route(path, endpoint, methods=[method], name=f"{method} {path}")

    def _post(self, path: str, respond: Callable[[Request], Awaitable[Response]]) -> Route:
        return self._route("POST", path, respond)

    def _get(self, path: str, content: Callable[[Request], Any]) -> Route:
        async def respond(request: Request) -> Response:
            return JSONResponse(content(request))

        return self._route("GET", path, respond)

    def _health(self, request: Request) -> dict[str, Any]:
        return {"status": "ready", "model_version": self._service.current.deployment.version}

    def _model_is_ready(self, request: Request) -> dict[str, Any]:
        version = self._service.current.deployment.version
        return {"name": request.path_params["name"], "ready": True, "model_version": version}

    async def _metrics(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self._service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _predict_v1(self, request: Request) -> Response:
        return await self._service.respond(request, model_name=request.path_params["name"])

    async def _predict_v2(self, request: Request) -> Response:
        return await self._service.respond(
            request, open_inference.parse, model_name=request.path_params["name"]
        )

    def _metadata(self, request: Request) -> dict[str, Any]:
        """Returns what a client needs to know, with the thresholds as --threshold leaves them."""
        deployment = self._service.current.deployment
        card = deployment.card
        given = self._options.threshold
        own = card.abstention.threshold if card.abstention else None
        by_label = dict(zip(card.labels, card.thresholds or (), strict=False)) or card.class_thresholds
        return {
            "task": card.task,
            "model_version": deployment.version,
            "labels": card.labels,
            "multi_label": card.multi_label,
            "threshold": own if given is None else given,
            "label_thresholds": by_label if given is None else {},
            "fields": list(deployment.model.fields),
            "routes": [route.name for route in self.routes],
        }

    def _metadata_v2(self, request: Request) -> dict[str, Any]:
        deployment = self._service.current.deployment
        return {
            "name": request.path_params["name"],
            "versions": [deployment.version],
            "platform": "onnx_onnxv1" if deployment.is_export else "tensorflow",
            "inputs": open_inference.inputs_of(deployment),
            "outputs": open_inference.outputs_of(deployment),
            "parameters": self._metadata(request),
        }
