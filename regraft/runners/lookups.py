"""Requests for the checks before a run: each is tried once, briefly, and Google's token stays with Google."""

import ipaddress
import urllib.parse
from dataclasses import dataclass, field
from typing import Any

import requests

TIMEOUT_SECONDS = 4
_GOOGLE_DOMAINS = (".googleapis.com", ".pkg.dev", ".gcr.io")


class UncheckedError(Exception):
    """A check could not be made, which never stops a run. The message, if there is one, says why."""


def is_google(url: str) -> bool:
    return f".{urllib.parse.urlsplit(url).hostname}".endswith(_GOOGLE_DOMAINS)


def is_loopback(url: str) -> bool:
    host = urllib.parse.urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Lookups:
    stand_in: str = ""  # the endpoint, if it only stands in for Vertex AI
    google_headers: dict[str, str] = field(default_factory=dict, repr=False)  # empty without credentials

    def may_ask(self, url: str) -> bool:
        """A rehearsal stays on this machine, and Google tells nothing without credentials."""
        if self.stand_in:
            is_stand_in = urllib.parse.urlsplit(url).netloc == urllib.parse.urlsplit(self.stand_in).netloc
            return is_loopback(url) and not is_stand_in
        return bool(self.google_headers) or not is_google(url)

    def headers_for(self, url: str) -> dict[str, str]:
        return self.google_headers if url.startswith("https://") and is_google(url) else {}

    def ask(
        self, url: str, headers: dict[str, str] | None = None, method: str = "GET", **options: Any
    ) -> requests.Response:
        """Returns the answer, whatever its status. A redirect is not followed."""
        try:
            if not self.may_ask(url):
                raise UncheckedError
            headers = self.headers_for(url) | (headers or {})
            return requests.request(
                method, url, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, **options
            )
        except (OSError, ValueError):  # requests' own errors, and a malformed address
            raise UncheckedError("no answer") from None


def is_disabled_api(response: requests.Response) -> bool:
    return any(reason in response.text for reason in ("SERVICE_DISABLED", "accessNotConfigured"))


def content(response: requests.Response) -> dict[str, Any]:
    """Returns the JSON object of a successful answer. Any other answer leaves the check unmade."""
    if response.status_code in (401, 403):
        raise UncheckedError(
            "its API is not enabled" if is_disabled_api(response) else "no permission to look"
        )
    if response.status_code != 200:
        raise UncheckedError(f"HTTP {response.status_code}")
    try:
        return {**response.json()}
    except (ValueError, TypeError):
        raise UncheckedError("an unexpected answer") from None
