"""TF Serving's paths, and the HTTP status of each error."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from tailrace.core import errors
from tailrace.core.errors import InvalidArgumentError, NotFoundError

HTTP_STATUSES = {
    errors.CANCELLED: 499,
    errors.INVALID_ARGUMENT: 400,
    errors.DEADLINE_EXCEEDED: 504,
    errors.NOT_FOUND: 404,
    errors.ALREADY_EXISTS: 409,
    errors.PERMISSION_DENIED: 403,
    errors.RESOURCE_EXHAUSTED: 429,
    errors.FAILED_PRECONDITION: 400,
    errors.ABORTED: 409,
    errors.OUT_OF_RANGE: 400,
    errors.UNIMPLEMENTED: 501,
    errors.UNAVAILABLE: 503,
    errors.UNAUTHENTICATED: 401,
}

_VERSION = r"(?:/versions/(\d+)|/labels/([^/:]+))?"
_PATTERNS = {
    "POST": re.compile(rf"(?ai)/v1/models/([^/:]+){_VERSION}(?::|%3A)(classify|regress|predict)"),
    "GET": re.compile(rf"(?ai)/v1/models(?:/([^/:]+))?{_VERSION}(?:/(metadata))?"),
}
_USAGE = "POST to /v1/models/NAME:predict, :classify or :regress, or GET /v1/models/NAME or its /metadata"


class Route(NamedTuple):
    name: str
    version: int | None
    label: str | None
    api: str  # predict, classify, regress, metadata or status


@lru_cache(256)
def find(method: str, target: str) -> Route:
    """`target` is as it was sent, with its escapes and query."""
    path = target.partition("?")[0]
    pattern = _PATTERNS.get("GET" if method == "HEAD" else method)
    if not (match := pattern and pattern.fullmatch(path)):
        if path[:4].lower() != "/v1/":
            raise NotFoundError(f"nothing is served at {path[:256]}", fix=_USAGE)
        raise InvalidArgumentError(f"Malformed request: {method} {path[:256]}", fix=_USAGE)
    name, version, label, api = match.groups()
    if not name:
        raise InvalidArgumentError("Missing model name in request.", fix=_USAGE)
    if version and (len(version) > 64 or int(version) >= 2**63):
        raise InvalidArgumentError(f"Failed to convert version: {version[:64]} to numeric.")
    return Route(
        unquote(name), int(version) if version else None, label and unquote(label), (api or "status").lower()
    )
