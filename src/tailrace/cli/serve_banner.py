"""What `tailrace serve` prints once it is ready: its addresses, and a request that works."""

import atexit
import json
import logging
import os
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tailrace.cli import display
from tailrace.cluster.security import Address
from tailrace.core.dtypes import Array
from tailrace.formats import files, json_tensors
from tailrace.serving.servables.inference import DEFAULT_SIGNATURE
from tailrace.serving.servables.servable import Servable
from tailrace.serving.server import Server

_LONGEST_INLINE = 1000  # characters of a body. A longer one goes in a file.
_LOOPBACKS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_ONLY_LOOPBACK = "Only this machine can connect. In a container, or for other machines, add --host 0.0.0.0"
_log = logging.getLogger("tailrace.serving")


def show(server: Server, options: Namespace) -> None:
    lines = [json.dumps(_report(server))] if options.json else _lines(server, options)
    with suppress(OSError):  # A reader that has gone is no reason to stop serving.
        print(display.printable("\n".join(lines)), flush=True)
    if not options.host and (server.grpc_address or server.rest_address) and _is_in_a_container():
        _log.warning(
            "Nothing outside this container can connect, even to a published port: add --host 0.0.0.0"
        )
    for name, address, tls in (
        ("gRPC", server.grpc_address, server.grpc.tls),
        ("REST", server.rest_address, server.rest.tls),
    ):
        if address and not address.is_loopback and not (tls and tls.client_authority):
            how = "" if tls else ", without TLS"
            _log.warning("Whoever can reach %s can call the models by %s%s", address, name, how)


def _is_in_a_container() -> bool:
    variables, marks = ("KUBERNETES_SERVICE_HOST", "container"), ("/.dockerenv", "/run/.containerenv")
    return os.getpid() == 1 or any(map(os.environ.get, variables)) or any(map(os.path.exists, marks))


def _report(server: Server) -> dict[str, Any]:
    return {
        "grpc": server.grpc_address and str(server.grpc_address),
        "rest": server.rest_address and str(server.rest_address),
        "grpc_socket": server.grpc_options.socket_path,
        "pid": os.getpid(),
        "models": [{"name": x.name, "version": x.version} for x in server.manager.servables()],
    }


def _lines(server: Server, options: Namespace) -> Iterator[str]:
    servables = server.manager.servables()
    yield "Serving " + (", ".join(f"{_in_url(x)} (version {x.version})" for x in servables) or "no models")
    with_tls, scheme = " with TLS" * bool(server.grpc.tls), "https" if server.rest.tls else "http"
    if server.grpc_address:
        yield f"  gRPC     {server.grpc_address}{with_tls}"
    if server.grpc_options.socket_path:
        yield f"  gRPC     unix:{server.grpc_options.socket_path}{with_tls}"
    if rest := server.rest_address:
        also = "  (--rest-without-tls turns TLS off here, as in TF Serving)"
        yield f"  REST     {scheme}://{rest}" + also * bool(server.rest.tls and options.ssl_config_file)
        if path := server.rest_options.metrics_path:
            yield f"  Metrics  {scheme}://{rest}{path}"
    else:
        yield "  REST     off; --rest_api_port=8501 turns it on"
    if not options.host:
        yield _ONLY_LOOPBACK
    if rest and servables:
        origin = f"{scheme}://{Address(_LOOPBACKS.get(rest.host, rest.host), rest.port)}"
        yield f"\nTry it:\n  {shlex.join(_curl(server, origin, servables))}\n"


def _in_url(servable: Servable) -> str:
    return quote(servable.name, safe="")


def _curl(server: Server, origin: str, servables: list[Servable]) -> list[str]:
    """A prediction if some inputs are known to work, and otherwise a request for the signatures."""
    command = ["curl"]
    if tls := server.rest.tls:  # The certificate is unlikely to name this address.
        command += [
            "--insecure",
            *["--cert", "CLIENT.pem", "--key", "CLIENT.key"] * bool(tls.client_authority),
        ]
    latest = [server.manager.find(x.name) for x in servables]
    servable = next((x for x in latest if x.sample), latest[0])
    url = f"{origin}/v1/models/{_in_url(servable)}"
    if servable.sample and (data := _as_argument(*servable.sample)):
        return [*command, f"{url}:predict", "-d", data]
    return [*command, f"{url}/metadata"]


def _as_argument(signature: str, inputs: Mapping[str, Array]) -> str | None:
    if any(x.dtype.kind == "c" for x in inputs.values()):  # JSON has no form for them.
        return None
    named = {} if signature in ("", DEFAULT_SIGNATURE) else {"signature_name": signature}
    body = json.dumps({**named, "inputs": {key: _as_json(x) for key, x in inputs.items()}})
    if len(body) <= _LONGEST_INLINE:
        return body
    try:
        with tempfile.NamedTemporaryFile(
            "w", prefix="tailrace-request-", suffix=".json", delete=False
        ) as file:
            atexit.register(files.discard, Path(file.name))
            file.write(body)
    except OSError:  # A container may have nowhere to write.
        return None
    return f"@{file.name}"


def _as_json(array: Array) -> Any:
    if array.dtype.hasobject:
        is_text = all(x.isascii() and x.decode().isprintable() for x in array.flat)
        return json_tensors.to_python(array, as_base64=not is_text)
    if array.dtype == np.float32 and array.size < _LONGEST_INLINE:
        array = array.astype(str).astype(np.float64)  # The fewest digits that give the same value.
    return json_tensors.to_python(array)
