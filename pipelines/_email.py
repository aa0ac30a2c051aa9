"""Has Vertex AI send an e-mail when a pipeline ends."""

from collections.abc import Sequence
from typing import Any

from google_cloud_pipeline_components.v1.vertex_notification_email import VertexNotificationEmailOp
from kfp import dsl


def notifying(pipeline: Any, parameters: dict[str, Any], addresses: Sequence[str]) -> Any:
    """The addresses are constants: as a parameter, Vertex AI would write to the placeholder itself."""

    @dsl.pipeline(name=pipeline.name)
    def outer() -> None:
        email = VertexNotificationEmailOp(recipients=list(addresses)).set_caching_options(False)
        with dsl.ExitHandler(email):
            pipeline(**parameters).set_caching_options(False)

    return outer
