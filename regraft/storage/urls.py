"""Keeps the secrets in URLs out of everything that is shown or stored.

A URL that a user gives is swapped for its public name as it enters Regraft. Only the request that fetches it
sees the whole URL again, so no message, log or file can hold what it was never given.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable

# Passes whole URLs to the steps of a run, whose parameters kfp logs and stores.
VARIABLE = "REGRAFT_URLS"
# A password may hold a slash or a question mark that should have been escaped. A port may not.
_LOGIN = r"[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@"
_URL = re.compile(rf"(?s)(?P<scheme>[a-zA-Z][a-zA-Z0-9+]+://)(?P<login>{_LOGIN})?(?P<rest>.*)")
_TAG = re.compile(r"q-[0-9a-f]{16}")
# These sign a request to S3 or Cloud Storage, and never choose the file.
_SIGNING = ("x-amz-", "x-goog-")

_whole: dict[str, str] = {}  # by public name
_logins: dict[str, str] = {}  # by the public name of a folder, for the files beside a URL


def public_name(location: str) -> str:
    """Returns a location without any user, password or query. Anything but a URL is returned as it is.

    A hash of the query takes its place, so that img?id=1 and img?id=2 keep distinct and lasting names.
    """
    if not (url := _URL.fullmatch(location)):
        return location
    scheme = url["scheme"].lower()
    if scheme not in ("http://", "https://"):  # a bucket's names may hold ? and #
        return scheme + url["rest"] if url["login"] else location
    address, _, fragment = url["rest"].partition("#")
    path, _, query = address.partition("?")
    if choosing := "&".join(part for part in query.split("&") if not part.lower().startswith(_SIGNING)):
        fragment = "q-" + hashlib.sha256(choosing.encode(errors="replace")).hexdigest()[:16]
    return f"{scheme}{path}#{fragment}" if _TAG.fullmatch(fragment) else scheme + path


def public_names_in(text: str) -> str:
    """Returns a text with each URL in it replaced by its public name."""
    return re.sub(r"[a-zA-Z][a-zA-Z0-9+]+://[^\s'\"]+", lambda url: public_name(url[0]), text)


def remember(location: str) -> str:
    """Returns a location's public name, under which this process can from now on fetch it."""
    name = public_name(location)
    url = _URL.fullmatch(location)
    if url and name.startswith(("http://", "https://")) and (url["login"] or "?" in location):
        _whole[name] = url["scheme"].lower() + location[url.end("scheme") :]
        if url["login"]:
            *_, origin = folders = _folders_of(name)
            _logins[folders[0]] = url["login"]
            _logins.setdefault(origin, url["login"])
    return name


def _folders_of(name: str) -> list[str]:
    """Lists the folders above a URL, from the nearest to the server itself."""
    parts = name.partition("?")[0].split("/")
    return ["/".join(parts[:end]) for end in range(max(len(parts) - 1, 3), 2, -1)]


def whole(location: str) -> str:
    """Returns what to fetch for a location. It must never be shown, or stored outside a private folder."""
    if location in _whole:
        return _whole[location]
    url = _URL.fullmatch(location) if _logins else None
    if not url or url["login"]:
        return location
    login = next((_logins[folder] for folder in _folders_of(location) if folder in _logins), "")
    return url["scheme"] + login + url["rest"]


def has_secret(location: str) -> bool:
    """Returns whether fetching a location takes a user, a password or a query, even a remembered one."""
    url = _URL.fullmatch(whole(location))
    return bool(url and url["scheme"].lower().startswith("http") and (url["login"] or "?" in url["rest"]))


def packed(locations: Iterable[str]) -> str:
    """Returns the secrets of some locations as text for another process, or "" if they have none."""
    secrets = [whole(location) for location in locations if has_secret(location)]
    return json.dumps(secrets) if secrets else ""


def unpack(text: str | bytes) -> list[str]:
    """Remembers what `packed` gave, and returns the public names."""
    return list(map(remember, json.loads(text or "[]")))


def inherited() -> list[str]:
    """Remembers the URLs that the runner passed to this step, and returns their public names."""
    return unpack(os.environ.get(VARIABLE, ""))
