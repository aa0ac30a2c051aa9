"""Asks a container registry, through its v2 API, whether it has an image that Vertex AI is to pull."""

import contextlib
import dataclasses
import re

import requests

from regraft.errors import RegraftError
from regraft.runners.lookups import Lookups, UncheckedError, content, is_google, is_loopback

# As in Docker, a first part is a registry only if it has a dot or a port, or is localhost.
_NAME = re.compile(
    r"(?:(?P<registry>localhost|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>\w+:[0-9a-f]+))?",
    re.ASCII,
)
# A registry answers 404 for a manifest of a type that was not asked for.
_ACCEPT = {
    "Accept": "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
}
_EXAMPLE = "REGION-docker.pkg.dev/PROJECT/REPOSITORY/regraft:VERSION"


def manifest_url(setting: str, image: str) -> str:
    """Returns where the registry describes the image, and refuses a name that nothing can be pulled by."""
    if not (name := _NAME.fullmatch(image)):
        raise RegraftError(f"{setting} is {image}, which is not an image's name. Write it like {_EXAMPLE}.")
    registry = name["registry"]
    repository = name["repository"]
    if not registry and "/" not in repository:
        raise RegraftError(
            f"{setting} is {image}, which names no registry, so Vertex AI cannot pull it.\n"
            f"Push it, and give its full name, like {_EXAMPLE}."
        )
    if registry in (None, "docker.io"):
        raise UncheckedError("it would come from Docker Hub, where it must be public")
    scheme = "http" if is_loopback(f"//{registry}") else "https"
    return f"{scheme}://{registry}/v2/{repository}/manifests/{name['digest'] or name['tag'] or 'latest'}"


def refuse_missing(setting: str, image: str, lookups: Lookups) -> None:
    if lookups.stand_in and not lookups.may_ask(f"//{image}"):
        return  # a rehearsal may use this machine's own images
    url = manifest_url(setting, image)
    response = lookups.ask(url, _ACCEPT)
    if response.status_code == 401 and not is_google(url) and (token := _anonymous_token(response, lookups)):
        response = lookups.ask(url, _ACCEPT | {"Authorization": f"Bearer {token}"})
    if response.status_code == 404:
        codes = []
        with contextlib.suppress(ValueError, KeyError, TypeError):  # not every registry sends them
            codes = [error["code"] for error in response.json()["errors"]]
        missing = "repository" if "NAME_UNKNOWN" in codes else "image"
        if "MANIFEST_UNKNOWN" in codes:
            missing = f"{'digest' if '@' in image else 'tag'} {url.rpartition('/')[2]}"
        raise RegraftError(
            f"{setting} is {image}, but its registry has no such {missing}.\n"
            "Check the name, or build and push the images with deploy/cloudbuild.yaml."
        )
    if response.status_code != 200:
        content(response)


def _anonymous_token(refusal: requests.Response, lookups: Lookups) -> str:
    """Returns the token that a public registry hands to anyone, or "" if it offers none."""
    scheme, _, challenge = refusal.headers.get("WWW-Authenticate", "").partition(" ")
    fields = requests.utils.parse_dict_header(challenge)
    if scheme.lower() != "bearer" or not fields.get("realm"):
        return ""
    # The registry chooses this address and is sent the answer, so it must not be bought with Google's token.
    anonymous = dataclasses.replace(lookups, google_headers={})
    answer = content(anonymous.ask(str(fields.pop("realm")), params=fields))
    return str(answer.get("token") or answer.get("access_token") or "")
