"""The variables that TensorFlow's S3 filesystem reads, and that boto does not. Any other setting wins."""

import atexit
import os
from functools import cache
from pathlib import Path
from typing import Any

from tailrace.core.errors import InvalidArgumentError
from tailrace.storage.local import Spool
from tailrace.storage.plugin import translating


def settings() -> dict[str, Any]:
    """There is one timeout here, so the longer of TensorFlow's two is taken."""
    seconds = 0.0
    for name in ("S3_CONNECT_TIMEOUT_MSEC", "S3_REQUEST_TIMEOUT_MSEC"):
        if not (text := os.environ.get(name) or "0").isdecimal():
            raise InvalidArgumentError(f"{name} is {text!r}", fix="set it to a whole number of milliseconds")
        seconds = max(seconds, int(text) / 1000)
    return {"timeout": seconds} if seconds else {}


def completed(options: dict[str, Any]) -> dict[str, Any]:
    """The options of s3fs, with what the variables add to them."""
    get, added = os.environ.get, dict[str, Any]()
    given = options.get("client_kwargs") or {}
    if (region := get("AWS_REGION") or get("S3_REGION")) and "region_name" not in (
        options.get("config_kwargs") or {}
    ):
        added["region_name"] = region
    if (get("S3_CA_FILE") or get("S3_CA_PATH")) and not get("AWS_CA_BUNDLE"):
        added["verify"] = _certificates(get("S3_CA_FILE"), get("S3_CA_PATH")).path
    has_endpoint = options.get("endpoint_url") or given.get("endpoint_url")
    is_overridden = has_endpoint or get("AWS_ENDPOINT_URL") or get("AWS_ENDPOINT_URL_S3")
    if (endpoint := get("S3_ENDPOINT")) and not is_overridden:
        scheme = "http" if get("S3_USE_HTTPS", "").startswith("0") else "https"
        options = options | {"endpoint_url": endpoint if "://" in endpoint else f"{scheme}://{endpoint}"}
        if get("S3_VERIFY_SSL", "").startswith("0"):
            added["verify"] = False
    return options | {"client_kwargs": added | given}


@cache
def _certificates(file: str | None, folder: str | None) -> Spool:
    """One file of them all, since boto takes no folder. In a folder, OpenSSL's are named HASH.0 and so on."""
    atexit.register((bundle := Spool()).close)
    for path in [*([Path(file)] if file else ()), *(Path(folder).glob("*.[0-9]") if folder else ())]:
        bundle.stream.write(translating("read", str(path), path.read_bytes) + b"\n")
    if not bundle.stream.tell():
        raise InvalidArgumentError(
            f"S3_CA_PATH is {folder!r}, which holds no certificate", fix="run `openssl rehash` on it"
        )
    bundle.stream.flush()
    return bundle
