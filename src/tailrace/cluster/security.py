"""Addresses and certificates. Whoever reaches a worker can compute on it, so few may by default."""

import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from typing import Any, NamedTuple

from tailrace.core.errors import InvalidArgumentError, NotFoundError, UnavailableError, invalid
from tailrace.core.process.extras import require

_ADDRESS = re.compile(r"(?:grpc://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):(\d{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """With no host, it is this machine's loopback."""
        if not (match := _ADDRESS.fullmatch(text)) or int(match[3]) > 65535:
            raise invalid(f"{text!r} is not an address", fix="write it like 'host:2222'")
        return cls(match[1] or match[2] or "localhost", int(match[3]))

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """No name is looked up, since the answer could change between a check and the use."""
        try:
            return ipaddress.ip_address("127.0.0.1" if self.host.lower() == "localhost" else self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return self.ip is not None and self.ip.is_loopback

    @property
    def literal(self) -> str:
        return str(self._replace(host=str(self.ip or self.host)))

    @property
    def grpc_target(self) -> str:
        """With a scheme, so that a host called `unix` is still a host."""
        return f"ipv{self.ip.version}:{self.literal}" if self.ip else f"dns:///{self}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_free(address: Address) -> None:
    """gRPC would not say why it cannot listen."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((str(address.ip or address.host), address.port))
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {address}: {error.strerror}",
            fix="choose a free port on an address of this machine",
        ) from None


@dataclass(frozen=True)
class TLS:
    """Mutual TLS: the paths of a process's certificate and key, and of the authority that signs all, in PEM.

    A worker's certificate must name its host, or else `server_name`, which then serves for every worker.
    """

    certificate: str | os.PathLike[str]
    key: str | os.PathLike[str]
    authority: str | os.PathLike[str]
    server_name: str | None = None

    def for_server(self) -> Any:
        authority, key, certificate = self._read()
        return require("grpc", "a cluster").ssl_server_credentials([(key, certificate)], authority, True)

    def for_client(self) -> Any:
        return require("grpc", "a cluster").ssl_channel_credentials(*self._read())

    def _read(self) -> list[bytes]:
        import ssl

        paths, contents = (self.authority, self.key, self.certificate), []
        try:
            for path in paths:
                with open(path, "rb") as file:
                    contents.append(file.read())
            # gRPC would say only that it cannot bind, or cannot connect.
            checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            checker.load_verify_locations(self.authority)
            checker.load_cert_chain(self.certificate, self.key, password=b"")
        except ssl.SSLError as error:
            raise InvalidArgumentError(
                f"the TLS files cannot be used: {error}",
                fix="give PEM files, with an unencrypted key that belongs to the certificate",
            ) from None
        except OSError as error:
            raise NotFoundError(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
        return contents
