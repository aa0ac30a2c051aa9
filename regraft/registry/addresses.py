"""How a Vertex AI model is named as a registry."""

import os
import re
import urllib.parse

from regraft import storage
from regraft.errors import RegraftError
from regraft.settings.cloud import Cloud

_MODEL = re.compile(r"projects/([^/]+)/locations/([^/]+)/models/([^/?]*)(?:\?(.*))?")
_SHORT = "vertex://"
_CARRIED = {"bucket", "endpoint", "image", "encryption_key"}


def is_vertex(typed: str) -> bool:
    return typed.startswith(_SHORT) or bool(_MODEL.fullmatch(typed))


def parse(typed: str, cloud: Cloud | None = None) -> tuple[str, Cloud]:
    """The model's id, and where it is. `cloud` fills in what the name leaves out."""
    given = (cloud or Cloud()).model_dump(include={"project", "region", *_CARRIED})
    name = typed.removeprefix(_SHORT)
    if full := _MODEL.fullmatch(name):
        name = full[3]
        given |= dict(urllib.parse.parse_qsl(full[4] or "")) | {"project": full[1], "region": full[2]}
    if not (given["project"] and given["region"]):
        raise RegraftError(
            f"{typed} needs a project and a region. Write it like "
            f"projects/P/locations/us-central1/models/{name}."
        )
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,62}", name):
        raise RegraftError(
            f'"{name}" cannot name a Vertex AI model. Start with a letter, and use at most 63 of a-z, '
            "0-9, _ and -."
        )
    return name, Cloud(**given)


def qualified(typed: str, cloud: Cloud) -> str:
    """All that a step needs to reach the registry, as one text."""
    if not is_vertex(typed):
        return storage.resolve(typed)
    name, cloud = parse(typed, cloud)
    query = urllib.parse.urlencode(cloud.model_dump(include=_CARRIED, exclude_none=True))
    return f"projects/{cloud.project}/locations/{cloud.region}/models/{name}?{query}".removesuffix("?")


def are_same(typed: str, address: str) -> bool:
    """Whether a model, named in any way, is the registry at a spelt-out address."""
    if is_vertex(typed) or is_vertex(address):
        return typed.partition("?")[0] == address.partition("?")[0]
    if typed.startswith("hf://"):
        return False
    return os.path.realpath(storage.resolve(typed)) == os.path.realpath(storage.resolve(address))
