"""Renders HTML, with users' text escaped and pictures embedded."""

import base64
from typing import Any

import jinja2


def render(package: str, template: str, **values: Any) -> str:
    """Renders a template that lies beside a package's modules."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1%}"
    return environment.get_template(template).render(values)


def data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
