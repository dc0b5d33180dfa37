"""Keeps web pages from calling a server that listens only on this machine.

A browser names the page in the Origin header of each POST. The Host header is no guide, since proxies and
sidecars forward any.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

from tailrace.cluster.security import Address
from tailrace.core.errors import PermissionDeniedError


def check(headers: Mapping[str, str], port: int) -> None:
    """Refuse a foreign page, unless its request can only have come through a proxy."""
    try:
        origin = urlsplit(headers["Origin"])
        if Address(origin.hostname or "", 0).is_loopback:
            return
        # A page whose name was rebound to this machine has this port, and may send any headers.
        is_rebound = origin.scheme == "http" and (origin.port or 80) == port
    except ValueError:
        is_rebound = True
    # Any other page would have to ask before it sent these, and is not given leave.
    is_json = headers.get("Content-Type", "").lower().startswith("application/json")
    if is_rebound or not (is_json or "X-Forwarded-For" in headers or "Forwarded" in headers):
        raise PermissionDeniedError(
            "a web page may not call this server",
            fix="start it with --rest_api_enable_cors_support to let every page do so",
        )
