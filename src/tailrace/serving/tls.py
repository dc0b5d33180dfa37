"""The server's side of TLS. Making the context also checks the certificates and the key."""

import os
import ssl
import sys
import tempfile
from typing import Any

from tailrace.core.errors import InvalidArgumentError
from tailrace.serving.settings import Tls


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    try:
        _load_chain(context, tls.key + b"\n" + tls.certificate)
        if tls.client_authority is not None:
            context.load_verify_locations(cadata=tls.client_authority.decode("ascii", "ignore"))
            context.verify_mode = ssl.CERT_REQUIRED
    except (ssl.SSLError, ValueError) as error:
        raise InvalidArgumentError(
            f"the TLS certificates cannot be used: {error}",
            fix="give PEM text, with an unencrypted key that belongs to the certificate",
        ) from None
    return context


def _load_chain(context: ssl.SSLContext, pem: bytes) -> None:
    """The library reads a key only from a path. On Linux, that of a file in memory serves."""
    file: Any
    if sys.platform == "linux":
        file = open(os.memfd_create("tls"), "wb")  # noqa: SIM115
        path = f"/proc/self/fd/{file.fileno()}"
    else:
        file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        path = file.name
    with file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(path, password=b"")
