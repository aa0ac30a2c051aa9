"""The server's routes: Vertex AI's for custom containers, KServe's v1 and v2, and Regraft's own."""

import importlib.metadata
import os
from typing import Any

import fastapi
import prometheus_client
from fastapi.responses import JSONResponse

from regraft.inference.serving import open_inference
from regraft.inference.serving.payloads import RequestError
from regraft.inference.serving.service import PredictionService
from regraft.settings.inference import ServingOptions


def add_routes(app: fastapi.FastAPI, service: PredictionService, options: ServingOptions) -> None:
    @app.exception_handler(RequestError)
    async def refusal(request: fastapi.Request, error: RequestError) -> fastapi.Response:
        return JSONResponse({"error": str(error)}, error.status)

    # Vertex AI's routes come first: they may look like KServe's.
    @app.get(os.environ.get("AIP_HEALTH_ROUTE") or "/health")
    async def health() -> dict[str, str]:
        return {"status": "ready", "model_version": service.current.deployment.version}

    @app.post(os.environ.get("AIP_PREDICT_ROUTE") or "/predict")
    async def predict(request: fastapi.Request) -> fastapi.Response:
        return await service.respond(request)

    @app.get("/")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/metadata")
    async def metadata() -> Any:
        return _described(app, service, options)

    @app.get("/metrics")
    async def metrics() -> fastapi.Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return fastapi.Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    _add_kserve_routes(app, service, options)


def _described(app: fastapi.FastAPI, service: PredictionService, options: ServingOptions) -> dict[str, Any]:
    """Returns what a client needs to know, with the thresholds as --threshold leaves them."""
    deployment = service.current.deployment
    card = deployment.card
    given = options.threshold
    own = card.abstention.threshold if card.abstention else None
    by_label = (
        dict(zip(card.labels, card.thresholds, strict=True)) if card.thresholds else card.class_thresholds
    )
    routes: list[Any] = app.routes
    return {
        "task": card.task,
        "model_version": deployment.version,
        "labels": card.labels,
        "multi_label": card.multi_label,
        "threshold": own if given is None else given,
        "label_thresholds": by_label if given is None else {},
        "fields": list(deployment.model.fields),
        "routes": [f"{method} {route.path}" for route in routes for method in sorted(route.methods)],
    }


def _add_kserve_routes(app: fastapi.FastAPI, service: PredictionService, options: ServingOptions) -> None:
    def named(request: fastapi.Request) -> str:
        """Returns the name in a route. Raises if it, or the version, is not that of the model."""
        name = request.path_params["name"]
        if options.name not in (None, name):
            raise RequestError(f'There is no model "{name}". This server has "{options.name}".', 404)
        served = service.current.deployment.version
        if (version := request.path_params.get("version", served)) != served:
            raise RequestError(f'There is no version "{version}". This server has "{served}".', 404)
        return name

    @app.get("/v1/models")
    @app.get("/v2/models")
    async def models() -> dict[str, list[str]]:
        return {"models": [options.name or "model"]}

    @app.get("/v1/models/{name}")
    @app.get("/v2/models/{name}/ready")
    @app.get("/v2/models/{name}/versions/{version}/ready")
    async def model_ready(request: fastapi.Request) -> Any:
        return {"name": named(request), "ready": True, "model_version": service.current.deployment.version}

    @app.post("/v1/models/{name}:predict")
    async def predict_by_name(request: fastapi.Request) -> fastapi.Response:
        return await service.respond(request, model_name=named(request))

    @app.get("/v2")
    async def server_metadata() -> Any:
        version = importlib.metadata.version("regraft")
        return {"name": "regraft", "version": version, "extensions": ["binary_tensor_data"]}

    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/v2/health/ready")
    async def ready() -> dict[str, bool]:
        return {"ready": True}

    @app.get("/v2/models/{name}")
    @app.get("/v2/models/{name}/versions/{version}")
    async def model_metadata(request: fastapi.Request) -> Any:
        deployment = service.current.deployment
        return {
            "name": named(request),
            "versions": [deployment.version],
            "platform": "onnx_onnxv1" if deployment.is_export else "tensorflow",
            "inputs": open_inference.inputs_of(deployment),
            "outputs": open_inference.outputs_of(deployment),
            "parameters": _described(app, service, options),
        }

    @app.post("/v2/models/{name}/infer")
    @app.post("/v2/models/{name}/versions/{version}/infer")
    async def infer(request: fastapi.Request) -> fastapi.Response:
        return await service.respond(request, open_inference.parse, model_name=named(request))
