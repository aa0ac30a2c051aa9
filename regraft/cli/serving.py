"""serve."""

from typing import Annotated, Any

import typer

from regraft.cli.flags import flags_for, given
from regraft.settings import PredictOptions


@flags_for(PredictOptions)
def serve(
    model: Annotated[str, typer.Argument(envvar="AIP_STORAGE_URI", help="A model, as for predict.")],
    port: Annotated[int, typer.Option(envvar="AIP_HTTP_PORT", min=0, max=65535)] = 8080,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets in other machines. There is no sign-in.")
    ] = "127.0.0.1",
    max_request_mb: Annotated[int, typer.Option(min=1, help="Larger requests are refused.")] = 16,
    **flags: Any,
) -> None:
    """Answer HTTP requests in Vertex AI's format: POST /predict, GET /health."""
    from regraft import serving

    serving.serve(model, host, port, PredictOptions(**given(flags)), max_request_mb << 20)
