"""A port on which methods are served. Beyond loopback it needs mutual TLS, or to be called insecure."""

import ipaddress
import socket
from collections.abc import Mapping
from typing import Any

from tailrace.cluster.rpc import grpc
from tailrace.cluster.security import TLS, Address, check_free
from tailrace.core.errors import PermissionDeniedError, UnavailableError, invalid
from tailrace.core.process.threads import POOL

_MOST_CALLS = 2048  # Each has a thread, and TensorFlow makes one for each tensor that a function receives.
_LARGEST_MESSAGE = (1 << 31) - 1


class Methods(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, handlers: Mapping[str, Any]) -> None:
        self._handlers = handlers

    def service(self, details: Any) -> Any:
        return self._handlers.get(details.method)


def _check_exposure(address: Address, tls: TLS | None, insecure: bool) -> None:
    if tls and insecure:
        raise invalid("a server cannot both use TLS and be insecure")
    if not (address.is_loopback or tls or insecure):
        raise PermissionDeniedError(
            f"{address} is not a loopback address, and anyone who reaches it could use this process",
            fix="give it certificates (tls=..., or --tls-cert, --tls-key and --tls-ca), "
            "or on a network that you trust pass insecure=True or --insecure",
        )


class Listener:
    """It takes the port at once, and answers from `start` on."""

    def __init__(
        self,
        address: Address,
        handlers: Mapping[str, Any],
        tls: TLS | None,
        insecure: bool,
        largest_message: int = _LARGEST_MESSAGE,
    ) -> None:
        _check_exposure(address, tls, insecure)
        _check_reachable(address)
        credentials = tls and tls.for_server()
        options = {
            "grpc.so_reuseport": 0,
            "grpc.max_send_message_length": -1,
            "grpc.max_receive_message_length": min(largest_message, _LARGEST_MESSAGE),
            "grpc.http2.max_ping_strikes": 0,
            "grpc.keepalive_time_ms": 120_000,  # So that the calls of a client which has vanished end.
            "grpc.keepalive_timeout_ms": 120_000,
        }
        check_free(address)
        self._server = grpc.server(
            POOL, [Methods(handlers)], options=list(options.items()), maximum_concurrent_rpcs=_MOST_CALLS
        )
        try:
            if credentials:
                port = self._server.add_secure_port(address.literal, credentials)
            else:
                port = self._server.add_insecure_port(address.literal)
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {address}") from None
        self.address, self._is_started = address._replace(port=port), False

    def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._server.start()

    def stop(self, grace: float | None = None) -> None:
        """The port is free when it returns. Calls in progress have `grace` seconds to finish."""
        self.start()  # gRPC frees only the port of a server that has started.
        self._server.stop(grace).wait()


def _check_reachable(address: Address) -> None:
    """Debian's and Ubuntu's /etc/hosts give 127.0.1.1 for the machine's own name."""
    try:
        found = [] if address.ip else [str(x[4][0]) for x in socket.getaddrinfo(address.host, address.port)]
    except (OSError, UnicodeError):
        return  # Binding it will say why.
    if found and all(ipaddress.ip_address(ip).is_loopback for ip in found):
        raise invalid(
            f"here the name {address.host!r} means {found[0]}, which no other machine can reach",
            fix=f"name this machine by its IP address, or give a worker --listen 0.0.0.0:{address.port} "
            f"(listen=... in Python); if only this machine calls it, use {Address(found[0], address.port)}",
        )
